"""A step's view of its folder: checked reads, validated atomic writes, and the receipt of both."""

import json
import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from blake3 import blake3

from tilewright.errors import TilewrightError
from tilewright.files import TEMPORARY_SUFFIX, atomic_write, write_bytes
from tilewright.pipeline.digests import Digests
from tilewright.pipeline.jobs import STAGES, Job
from tilewright.pipeline.layout import ARTIFACTS, LOGS, REPORT_FILES, receipt_name
from tilewright.pipeline.locks import exit_if_disowned
from tilewright.pipeline.meter import Unit, meter
from tilewright.pipeline.receipts import Receipt, json_bytes, load_receipt
from tilewright.pipeline.tasks import Task
from tilewright.progress import Progress
from tilewright.schemas import validate

Content = TypeVar("Content")


@dataclass(frozen=True)
class Workspace:
    """`state` holds what is worth keeping between runs but safe to lose."""

    results: Path
    state: Path

    @cached_property
    def digests(self) -> Digests:
        return Digests(self.state / "digests.json")


@dataclass(kw_only=True)
class Step:
    workspace: Workspace
    folder: Path
    stage: str
    key: str
    threads: int = 1
    shard: int | None = None
    interactive: bool = False
    metrics: dict[str, int] = field(default_factory=dict)
    skipped: str | None = None
    inputs: dict[str, str] = field(default_factory=dict)
    read: dict[str, str] = field(default_factory=dict)
    wrote: dict[str, str] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return self.stage

    def log_path(self, suffix: str) -> Path:
        name = self.stage if self.shard is None else f"{self.stage}.{self.shard}"
        return self.folder / LOGS / f"{name}.{suffix}"

    def log(self, line: str) -> None:
        exit_if_disowned(self.workspace.state)
        with suppress(OSError), self.log_path("log").open("a", errors="backslashreplace") as file:
            print(line, file=file)

    def say(self, line: str) -> None:
        self.log(line)
        print(line, file=sys.stderr, flush=True)

    def progress(self, unit: Unit | None) -> AbstractContextManager[Progress]:
        if self.interactive:
            return meter(self.stage, unit)
        return meter(self.label, unit, self.say)

    def write(self, name: str, data: bytes) -> None:
        exit_if_disowned(self.workspace.state)
        write_bytes(self.folder / name, data)
        self.wrote[name] = blake3(data).hexdigest()

    def write_json(self, name: str, document: dict[str, Any], kind: str | None = None) -> None:
        validate(kind or ARTIFACTS[name] or "", document, name)
        self.write(name, json_bytes(document))

    def write_checked(self, name: str, data: bytes) -> None:
        """Write a file whose format fixes its bytes, validating it if it is JSON."""
        if kind := ARTIFACTS[name]:
            validate(kind, json.loads(data), name)
        self.write(name, data)

    def write_pieces(self, name: str, pieces: Iterable[bytes | memoryview]) -> None:
        hasher = blake3()
        with atomic_write(self.folder / name) as file:
            for piece in pieces:
                hasher.update(piece)
                file.write(piece)
            exit_if_disowned(self.workspace.state)
        self.wrote[name] = hasher.hexdigest()

    def begin(self) -> None:
        """Remove what this step outdates, so that none of it outlives a failure."""
        exit_if_disowned(self.workspace.state)
        for name in (receipt_name("report"), *REPORT_FILES):
            (self.workspace.results / name).unlink(missing_ok=True)
        for leftover in (*self.folder.glob(f".*{TEMPORARY_SUFFIX}"), self.log_path("metrics.json")):
            leftover.unlink(missing_ok=True)

    def write_receipt(self) -> None:
        inputs, read, wrote = (
            dict(sorted(digests.items())) for digests in (self.inputs, self.read, self.wrote)
        )
        receipt = Receipt(self.stage, self.key, inputs, read, wrote, self.skipped)
        self.write_json(receipt_name(self.stage), receipt.document(), "receipt")


@dataclass(kw_only=True)
class JobStep(Step):
    task: Task

    @property
    def job(self) -> Job:
        return self.task.job

    @property
    def label(self) -> str:
        return f"job {self.job.name}, {self.stage}" + ("" if self.shard is None else f" shard {self.shard}")

    @cached_property
    def earlier(self) -> dict[str, Receipt]:
        """The receipts of the stages before this one."""
        receipts = {}
        for stage in self.job.stages_before(self.stage):
            receipt = load_receipt(self.folder, stage)
            if receipt is None or receipt.key != self.task.keys[stage]:
                raise _changed_meanwhile(self.folder / receipt_name(stage))
            receipts[stage] = receipt
            self.read[receipt_name(stage)] = receipt.digest()
        return receipts

    @property
    def share(self) -> tuple[int, int]:
        """Which share of the work this step does, and of how many."""
        return (0, 1) if self.shard is None else (self.shard, self.job.shards)

    @property
    def product_shape(self) -> tuple[int, int, int]:
        inputs = self.read_json("manifest.json")["inputs"]
        (rows, inner), (_, columns) = inputs["left"]["shape"], inputs["right"]["shape"]
        return rows, inner, columns

    def write_note(self, path: Path, note: dict[str, Any]) -> None:
        """Leave word for a later step. Notes are not artifacts."""
        exit_if_disowned(self.workspace.state)
        write_bytes(path, json_bytes(note))

    def artifact(self, name: str) -> Path:
        """An earlier stage's file, checked against that stage's receipt."""
        path = self.folder / name
        expected = next(receipt.wrote[name] for receipt in self.earlier.values() if name in receipt.wrote)
        if self.read.get(name) != expected and self.workspace.digests.of_artifact(path) != expected:
            raise _changed_meanwhile(path)
        self.read[name] = expected
        return path

    def read_json(self, name: str) -> Any:
        return json.loads(self.artifact(name).read_bytes())

    def input_path(self, key: str) -> Path:
        return Path(self.job.inputs[key]["path"])

    def read_input(self, key: str, read: Callable[[Path], Content]) -> Content:
        content = read(self.input_path(key))
        self.confirm_input(key)
        return content

    def confirm_input(self, key: str) -> None:
        """Call after reading a user's file: it must still be what the run was planned for."""
        if self.workspace.digests.of_input(self.input_path(key)) != self.task.input_digests[key]:
            raise _changed_meanwhile(self.input_path(key))

    def begin(self) -> None:
        super().begin()
        self.skipped = next((receipt.skipped for receipt in self.earlier.values() if receipt.skipped), None)
        kept = {name for receipt in self.earlier.values() for name in receipt.wrote}
        outdated = [stage for stage in STAGES if stage not in self.earlier]
        for name in (*map(receipt_name, outdated), *(name for name in ARTIFACTS if name not in kept)):
            (self.folder / name).unlink(missing_ok=True)
        for stage in outdated:
            if stage != self.stage:
                for log in (self.folder / LOGS).glob(f"{stage}.*"):
                    log.unlink(missing_ok=True)


def _changed_meanwhile(path: Path) -> TilewrightError:
    return TilewrightError(f"{path}: changed while the run was under way. Run the same command again.")
