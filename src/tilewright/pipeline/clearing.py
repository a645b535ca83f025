"""Removing outdated results, and nothing that a user put beside them."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from tilewright.files import TEMPORARY_SUFFIX
from tilewright.pipeline.kind import Kinds
from tilewright.pipeline.layout import LOGS, RECEIPT_SUFFIX, REPORT_FILES, REPORT_STAGE, receipt_name
from tilewright.pipeline.receipts import load_receipt

_EXTRAS_WRITTEN = f"{LOGS}/extras.written"


def note_extra(folder: Path, name: str) -> None:
    """Call before writing one of a stage's `extras`, which would otherwise pass for a user's file."""
    if name not in _extras_written(folder):
        with (folder / _EXTRAS_WRITTEN).open("a") as file:
            print(name, file=file)


def own_files(folder: Path, kinds: Kinds) -> set[str]:
    """The receipts and artifacts in a job's folder, whatever kind of job left them."""
    try:
        present = set(os.listdir(folder))  # noqa: PTH208 (only names are needed)
    except (FileNotFoundError, NotADirectoryError):
        return set()
    stages = [stage for kind in kinds for stage in kind.chain]
    own = {name for stage in stages for name in (receipt_name(stage.name), *stage.writes)} & present
    if extras := {name for stage in stages for name in stage.extras} & present:
        receipts = (load_receipt(folder, name.removesuffix(RECEIPT_SUFFIX)) for name in own)
        vouched = {name for receipt in receipts if receipt for name in receipt.wrote}
        own |= extras & (vouched | _extras_written(folder))
    return own


def clear_job(folder: Path, kinds: Kinds, kept_files: Collection[str], kept_logs: Collection[str]) -> None:
    """Remove a job's results but `kept_files`, and the logs of all stages but `kept_logs`."""
    outdated = own_files(folder, kinds).difference(kept_files)
    # Receipts go last, as they may be all that tells an extra from a user's file.
    for name in sorted(outdated, key=lambda name: name.endswith(RECEIPT_SUFFIX)):
        (folder / name).unlink(missing_ok=True)
    stages = {stage.name for kind in kinds for stage in kind.chain}.difference(kept_logs)
    for log in (folder / LOGS).glob("*"):
        if log.name.partition(".")[0] in stages:
            log.unlink(missing_ok=True)
    if still_written := _extras_written(folder):
        (folder / _EXTRAS_WRITTEN).write_text("".join(f"{name}\n" for name in still_written & {*kept_files}))
    clear_leftovers(folder)


def clear_report(results: Path) -> None:
    for name in (receipt_name(REPORT_STAGE), *REPORT_FILES):
        (results / name).unlink(missing_ok=True)


def clear_leftovers(folder: Path) -> None:
    for leftover in folder.glob(f".*{TEMPORARY_SUFFIX}"):
        leftover.unlink(missing_ok=True)


def _extras_written(folder: Path) -> set[str]:
    with suppress(OSError):
        return set((folder / _EXTRAS_WRITTEN).read_text(errors="replace").split())
    return set()
