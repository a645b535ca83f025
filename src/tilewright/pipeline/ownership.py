"""Which files in a results folder are ours to replace or remove. All others are the user's."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from tilewright.errors import TilewrightError
from tilewright.files import is_temporary, write_bytes
from tilewright.pipeline.kind import Stage
from tilewright.pipeline.layout import LOGS, RECEIPT_SUFFIX, STORE, receipt_name
from tilewright.pipeline.receipts import load_receipt, whole
from tilewright.urls.url import files_under, is_link, names_in

STARTED = "started with key"

_LEDGER = f"{LOGS}/files.written"
_EARLIER_LEDGER = f"{LOGS}/extras.written"
_LOG_NAME = re.compile(r"([a-z_]+)(?:-[a-z]+)?(?:\.\d+)?\.(?:log|metrics\.json|done|progress|checkpoints)")
_MOST_NAMED = 5


class OwnFiles:
    """Our files in one folder, in which any of `stages` may have run.

    A file is ours if a receipt names it, or if a step put it in the folder's ledger before writing it.
    """

    def __init__(self, folder: Path, stages: Iterable[Stage], ledger: str = _LEDGER) -> None:
        self._folder, self._ledger = folder, ledger
        self._stages = list(stages)

    def names(self) -> set[str]:
        """The receipts and artifacts that are there now."""
        ledger = self._read(self._ledger)
        # Every step asks this of the results folder, whose listing grows with the jobs.
        if ledger == set() and not any(load_receipt(self._folder, stage.name) for stage in self._stages):
            return set()
        known = {name for stage in self._stages for name in (receipt_name(stage.name), *stage.artifacts)}
        present = {name for name in self._listing() if name in known or "/" in name}
        own = self._of_earlier_release(present) if ledger is None else ledger & present
        for name in present & known if own != present else ():
            if receipt := load_receipt(self._folder, name.removesuffix(RECEIPT_SUFFIX)):
                own |= {name, *receipt.wrote}
        return own & present

    def logs(self, stages: Collection[str]) -> list[Path]:
        """The files in logs/ that have the names which these stages use."""
        names = sorted(names_in(self._folder / LOGS))
        matches = (match for name in names if (match := _LOG_NAME.fullmatch(name)))
        return [self._folder / LOGS / match[0] for match in matches if match[1] in stages]

    def in_the_way(self, names: Iterable[str], stages: Collection[str] = ()) -> list[Path]:
        """The user's files among `names`, and among the logs that a run of `stages` writes or clears."""
        taken = self._listing().intersection(names)
        found = [self._folder / name for name in sorted(taken and taken - self.names())]
        if stages and not self._has_been_used():
            logs = self.logs({*stages, *(stage.name for stage in self._stages)})
            found += [log for log in logs if not log.is_file() or log.stat().st_size]
        return found

    def record(self, *names: str) -> None:
        """Call before writing these files, and before Snakemake removes a receipt that names others."""
        refuse_if_any(self.in_the_way(names))
        self._write_ledger(self.names().union(names))

    def clear(self, kept_files: Collection[str] = (), kept_logs: Collection[str] = ()) -> None:
        """Remove all our files but `kept_files`, and the logs of all stages but `kept_logs`."""
        if not self._has_been_used():
            return
        self._write_ledger(own := self.names())
        # Receipts go first, so that none vouches for a file that is gone. So does a folder's index.
        doomed = own.difference(kept_files)
        # A subfolder that the user has moved elsewhere and linked is theirs now, like a file.
        linked = {name for name in whole(doomed) if is_link(self._folder / name)}
        doomed = linked | {name for name in doomed if name.partition("/")[0] not in linked}
        for name in sorted(doomed, key=lambda name: (not name.endswith(RECEIPT_SUFFIX), name.count("/"))):
            (self._folder / name).unlink(missing_ok=True)
        for subfolder in sorted({parent for name in own for parent in Path(name).parents[:-1]}, reverse=True):
            with suppress(OSError):  # It is not empty.
                (self._folder / subfolder).rmdir()
        self._write_ledger(own.intersection(kept_files))
        for log in self.logs({stage.name for stage in self._stages}.difference(kept_logs)):
            log.unlink(missing_ok=True)

    def clear_temporaries(self) -> None:
        for name in self._listing():
            if is_temporary(name.rpartition("/")[2]):
                (self._folder / name).unlink(missing_ok=True)

    def _listing(self) -> set[str]:
        """The folder's entries, and the files in the stages' subfolders."""
        names = names_in(self._folder)
        for subfolder in names.intersection(name for stage in self._stages for name in stage.subfolders):
            names.update(
                str(file.relative_to(self._folder)) for file in files_under(self._folder / subfolder)
            )
        return names

    def _has_been_used(self) -> bool:
        """Whether a run has been here, so that logs with our names are ours."""
        return (
            (self._folder / self._ledger).exists()
            or (self._folder / STORE / ".lock").exists()
            or any(self._has_begun(stage) or load_receipt(self._folder, stage.name) for stage in self._stages)
        )

    def _of_earlier_release(self, present: set[str]) -> set[str]:
        """Those kept no ledger. What a stage left without a receipt is known by that stage's log."""
        own = self._read(_EARLIER_LEDGER) or set()
        for stage in self._stages if present else ():
            if self._has_begun(stage) and not load_receipt(self._folder, stage.name):
                own |= {receipt_name(stage.name), *stage.writes}
        return own & present

    def _has_begun(self, stage: Stage) -> bool:
        with suppress(OSError):
            return STARTED.encode() in (self._folder / LOGS / f"{stage.name}.log").read_bytes()
        return False

    def _read(self, ledger: str) -> set[str] | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return set((self._folder / ledger).read_text(errors="replace").split())
        return None

    def _write_ledger(self, names: set[str]) -> None:
        if names != self._read(self._ledger):
            write_bytes(self._folder / self._ledger, "".join(f"{name}\n" for name in sorted(names)).encode())


def refuse_if_any(users_files: list[Path]) -> None:
    if users_files:
        listed = ", ".join(map(str, users_files[:_MOST_NAMED]))
        if len(users_files) > _MOST_NAMED:
            listed += f" and {len(users_files) - _MOST_NAMED:,} more"
        raise TilewrightError(
            f"{listed}: would be replaced by this run, but no run is known to have written that. "
            "Move or delete it, or run in another folder."
        )
