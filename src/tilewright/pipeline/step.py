"""A step's view of its folder: checked reads, validated atomic writes, and the receipt of both."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

from blake3 import blake3

from tilewright.files import atomic_write, write_bytes
from tilewright.pipeline.digests import digest_content, signature
from tilewright.pipeline.inputs import Inputs, changed_meanwhile, hash_input, hash_inputs
from tilewright.pipeline.jobs import Job, Settings
from tilewright.pipeline.layout import FIRST_STAGE, LOGS, REPORT_STAGE, receipt_name, step_name
from tilewright.pipeline.locks import exit_if_disowned
from tilewright.pipeline.meter import LINE_SECONDS, Unit, meter
from tilewright.pipeline.ownership import OwnFiles
from tilewright.pipeline.receipts import Receipt, files_of, json_bytes, load_receipt
from tilewright.pipeline.tasks import Task
from tilewright.pipeline.workspace import Workspace
from tilewright.progress import Progress
from tilewright.schemas import validate
from tilewright.urls.url import Url

Content = TypeVar("Content")

_READ_ATTEMPTS = 3
# A quiet step's progress is shown from its log.
_WATCHED_SECONDS = 2.0


@dataclass(kw_only=True)
class Step:
    """`schemas` has each file that the step may write. Its `key` is known once it has begun."""

    workspace: Workspace
    folder: Path
    stage: str
    schemas: Mapping[str, str | None]
    key: str = ""
    threads: int = 1
    shard: int | None = None
    later: str = ""
    interactive: bool = False
    quiet: bool = False
    metrics: dict[str, Any] = field(default_factory=dict)
    skipped: str | None = None
    inputs: Inputs = field(default_factory=lambda: Inputs({}, {}))
    read: dict[str, str] = field(default_factory=dict)
    wrote: dict[str, str] = field(default_factory=dict)
    logged: list[bytes] = field(default_factory=list)

    @property
    def label(self) -> str:
        return self.stage

    @property
    def own_files(self) -> OwnFiles:
        return self.workspace.report_files

    def log_path(self, suffix: str) -> Path:
        return self.folder / LOGS / f"{step_name(self.stage, self.shard, self.later)}.{suffix}"

    def log(self, line: str) -> None:
        exit_if_disowned(self.workspace.claims)
        if self.workspace.bucket:  # An object cannot be added to.
            self.logged.append(f"{line}\n".encode(errors="backslashreplace"))
            write_bytes(self.log_path("log"), b"".join(self.logged))
            return
        with suppress(OSError), self.log_path("log").open("a", errors="backslashreplace") as file:
            print(line, file=file)

    def say(self, line: str) -> None:
        self.log(line)
        if not self.quiet:
            print(line, file=sys.stderr, flush=True)

    def progress(self, unit: Unit | None) -> AbstractContextManager[Progress]:
        if self.interactive:
            return meter(self.stage, unit)
        return meter(self.label, unit, self.say, _WATCHED_SECONDS if self.quiet else LINE_SECONDS)

    def write_json(self, name: str, document: dict[str, Any]) -> None:
        validate(self.schemas[name] or "", document, name)
        self._write(name, json_bytes(document))

    def write(self, name: str, data: bytes) -> None:
        """Write a file whose format fixes its bytes, validating it if it has a schema."""
        if schema := self.schemas[name]:
            validate(schema, json.loads(data), name)
        self._write(name, data)

    def write_pieces(self, name: str, pieces: Iterable[bytes | memoryview]) -> None:
        self.write_files({name: pieces})

    def write_files(self, files: Mapping[str, Iterable[bytes | memoryview]]) -> None:
        self._before_writing(*files)
        for name, pieces in files.items():
            hasher = blake3()
            with atomic_write(self.folder / name) as file:
                for piece in pieces:
                    hasher.update(piece)
                    file.write(piece)
                exit_if_disowned(self.workspace.claims)
            self.wrote[name] = hasher.hexdigest()
            if isinstance(path := self.folder / name, Url):  # Or each later step would download it.
                self.workspace.digests.remember(path, path.version(), self.wrote[name])

    def adopt(self, digests: Mapping[str, str], move: Callable[[], object]) -> None:
        """Vouch for files that were written elsewhere, and that `move` puts in the folder."""
        self._before_writing(*digests)
        move()
        self.wrote |= digests

    def begin(self) -> None:
        """Remove what this step outdates, so that none of it outlives a failure."""
        exit_if_disowned(self.workspace.claims)
        self.own_files.record()
        self.own_files.clear_temporaries()
        self.workspace.report_files.clear(kept_logs=(REPORT_STAGE, "batch"))
        self.log_path("metrics.json").unlink(missing_ok=True)

    def write_receipt(self) -> None:
        read, wrote = dict(sorted(self.read.items())), dict(sorted(self.wrote.items()))
        receipt = Receipt(
            self.stage, self.key, self.inputs.digests, read, wrote, self.skipped, self.inputs.upstream
        )
        validate("receipt", document := receipt.document(), receipt_name(self.stage))
        exit_if_disowned(self.workspace.claims)
        self.own_files.record(receipt_name(self.stage))
        write_bytes(self.folder / receipt_name(self.stage), json_bytes(document))

    def _write(self, name: str, data: bytes) -> None:
        self._before_writing(name)
        write_bytes(self.folder / name, data)
        self.wrote[name] = digest_content(name, data)

    def _before_writing(self, *names: str) -> None:
        for name in names:
            if not self._declares(name):
                raise LookupError(f"{self.stage} does not declare {name}")
        exit_if_disowned(self.workspace.claims)
        self.own_files.record(*names)

    def _declares(self, name: str) -> bool:
        return name in self.schemas


@dataclass(kw_only=True)
class JobStep(Step, Generic[Settings]):
    """`earlier` has the receipts of the stages before this one."""

    task: Task
    earlier: dict[str, Receipt] = field(default_factory=dict)

    @property
    def job(self) -> Job[Settings]:
        return self.task.job

    @property
    def settings(self) -> Settings:
        return self.job.settings

    @property
    def label(self) -> str:
        work = step_name(self.stage, later=self.later)
        return f"job {self.job.name}, {work}" + ("" if self.shard is None else f" shard {self.shard}")

    @property
    def own_files(self) -> OwnFiles:
        return self.workspace.own_files(self.job.name)

    @cached_property
    def shards(self) -> int:
        return self.job.needs(self.stage).shards

    @property
    def share(self) -> tuple[int, int]:
        """Which share of the work this step does, and of how many."""
        return (0, 1) if self.shard is None else (self.shard, self.shards)

    def write_note(self, path: Path, note: dict[str, Any]) -> None:
        """Leave word for a later step. Notes are not artifacts."""
        exit_if_disowned(self.workspace.claims)
        write_bytes(path, json_bytes(note))

    def has_artifact(self, name: str) -> bool:
        return any(name in receipt.wrote for receipt in self.earlier.values())

    def artifact(self, name: str) -> Path:
        """An earlier stage's file, checked against that stage's receipt."""
        path = self.folder / name
        expected = next(receipt.wrote[name] for receipt in self.earlier.values() if name in receipt.wrote)
        if self.read.get(name) != expected and self.workspace.digests.of_artifact(path) != expected:
            raise changed_meanwhile(path)
        self.read[name] = expected
        return path

    def read_json(self, name: str) -> Any:
        return json.loads(self.artifact(name).read_bytes())

    def input_path(self, key: str) -> Path:
        """For messages and for a look at a header. `read_input` is the way to its content."""
        return self.inputs.path(self.job, self.workspace.results, key)

    def read_input(self, key: str, read: Callable[[Path], Content]) -> Content:
        """What `read` makes of an input, which is known to have held the bytes of the key throughout."""
        path = self.input_path(key)
        for _ in range(_READ_ATTEMPTS):
            files = [path, *self.settings.companions(key, path).values()]
            before = list(map(signature, files))
            content = read(path)
            if hash_input(self.job, key, path, self.workspace) != self.inputs.digests[key]:
                break
            if list(map(signature, files)) == before:  # Or it may have been changed and changed back.
                return content
        raise changed_meanwhile(path)

    def begin(self) -> None:
        super().begin()
        before = self.job.stages_before(self.stage)
        self.earlier = {stage: found for stage in before if (found := load_receipt(self.folder, stage))}
        self.read = {receipt_name(stage): receipt.digest() for stage, receipt in self.earlier.items()}
        self.skipped = next((receipt.skipped for receipt in self.earlier.values() if receipt.skipped), None)
        self.own_files.clear(files_of(self.earlier), [*before, self.stage])

        if self.stage == FIRST_STAGE:
            self.settings.check_headers(self.job.paths)
            self.inputs = hash_inputs(self.job, self.workspace)
        elif first := self.earlier.get(FIRST_STAGE):
            self.inputs = Inputs(first.inputs, first.upstream)
        keys = self.task.keys(self.inputs)
        for stage in before:
            if stage not in self.earlier or self.earlier[stage].key != keys[stage]:
                raise changed_meanwhile(self.folder / receipt_name(stage))
        self.key = keys[self.stage]

    def _declares(self, name: str) -> bool:
        return self.job.stages[self.stage].may_write(name)
