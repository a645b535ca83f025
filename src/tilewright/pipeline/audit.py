"""Checking a results folder on its own: schemas, digests, receipts, and the edges between jobs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright.errors import RequestError, TilewrightError, suppress_bad_input
from tilewright.formats.text import read_json
from tilewright.pipeline.digests import Digests
from tilewright.pipeline.kind import Kind, Kinds, load_function
from tilewright.pipeline.layout import FIRST_STAGE, LOGS, REPORT_FILES, REPORT_STAGE, STORE, receipt_name
from tilewright.pipeline.outcome import read_metrics
from tilewright.pipeline.receipts import Receipt, load_receipt, whole
from tilewright.pipeline.workspace import Workspace
from tilewright.schemas import validate


@dataclass(frozen=True)
class Audit:
    """`problems` fail the audit. `notes` are true of a sound folder too."""

    jobs: int
    files: int
    problems: list[str]
    notes: list[str]


def audit(results: Path, kinds: Kinds) -> Audit:
    if not results.is_dir():
        raise TilewrightError(f"{results}: is not a folder. Give the `results` folder of a run.")
    workspace = Workspace(results, results, kinds)
    folders = sorted(
        folder
        for folder in results.iterdir()
        if folder.name != STORE and (workspace.own_files(folder.name).names() or _kind_of(folder, kinds))
    )
    if not folders and not (results / receipt_name(REPORT_STAGE)).exists():
        if not (results / STORE).is_dir():
            raise TilewrightError(f"{results}: holds no results. Give the folder that has summary.json.")
        return Audit(0, 0, [], ["There are no results."])
    auditor = _Auditor(workspace)
    problems = [problem for folder in folders for problem in auditor.check_job(folder)]
    problems += auditor.check_report(results, folders)
    return Audit(len(folders), auditor.files, list(dict.fromkeys(problems)), auditor.notes)


def _kind_of(folder: Path, kinds: Kinds) -> type[Kind] | None:
    with suppress_bad_input(LookupError, TypeError):
        name = read_json(folder / "manifest.json")["kind"]
        return next((kind for kind in kinds if kind.name == name), None)
    return None


def _evidence_in(folder: Path) -> set[tuple[str, str]]:
    """The names and digests of the files that failed checks left."""
    found = filter(None, map(read_metrics, (folder / LOGS).glob("*.metrics.json")))
    return {(name, str(digest)) for metrics in found for name, digest in metrics.get("evidence", {}).items()}


class _Auditor:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._stages = list(dict.fromkeys(stage.name for kind in workspace.kinds for stage in kind.chain))
        self._digests = Digests()
        self.files = 0
        self.notes: list[str] = []

    def check_job(self, folder: Path) -> Iterator[str]:
        kind = _kind_of(folder, self._workspace.kinds)
        schemas = {stage.name: stage.artifacts for stage in kind.chain} if kind else {}
        receipts: dict[str, Receipt] = {}
        documents: dict[str, Any] = {}
        for stage in dict.fromkeys([*schemas, *self._stages]):
            if (folder / receipt_name(stage)).exists():
                earlier = {receipt_name(name) for name in receipts}
                yield from self._check_receipt(folder, stage, schemas.get(stage, {}), receipts, documents)
                receipt = receipts.get(stage)
                if receipt and stage != FIRST_STAGE and not (earlier and earlier <= receipt.read.keys()):
                    yield f"{folder / receipt_name(stage)}: does not follow from the receipts before it."
        vouched = {name for receipt in receipts.values() for name in receipt.wrote}
        # A file that could be taken for one of the job's results needs a receipt, whoever put it there.
        usual = (name for stage in (kind.chain if kind else ()) for name in stage.writes)
        found = self._workspace.own_files(folder.name).names() | {
            name for name in usual if (folder / name).exists()
        }
        unvouched = sorted(found - vouched - set(map(receipt_name, self._stages)))
        evidence = _evidence_in(folder) if unvouched else set()
        for name in unvouched:
            if (name, self._digests.of_artifact(folder / name)) not in evidence:
                yield f"{folder / name}: no receipt vouches for it."
            elif "/" not in name:
                self.notes.append(f"{folder / name} holds the findings of a check that failed.")
        if FIRST_STAGE in receipts:
            yield from self._check_edges(folder, receipts[FIRST_STAGE])
        if kind and kind.audit:
            yield from load_function(kind.audit)(folder, documents)

    def check_report(self, results: Path, folders: list[Path]) -> Iterator[str]:
        documents: dict[str, Any] = {}
        if (results / receipt_name(REPORT_STAGE)).exists():
            yield from self._check_receipt(results, REPORT_STAGE, {"summary.json": "summary"}, {}, documents)
        elif present := [name for name in REPORT_FILES if (results / name).exists()]:
            yield f"{results / present[0]}: no receipt vouches for it."
        else:
            self.notes.append("There is no summary: the run did not reach its end.")
        if "summary.json" in documents:
            rows = {row["job"]: row for row in documents["summary.json"]["jobs"]}
            self.notes += [
                f"Job {folder.name} is not in the summary." for folder in folders if folder.name not in rows
            ]
            self.notes += [
                f"Job {name} is marked {row['status']} at {row['stage']}."
                for name, row in rows.items()
                if row["status"] != "ok"
            ]

    def _check_edges(self, folder: Path, receipt: Receipt) -> Iterator[str]:
        for key, name in receipt.upstream.items():
            path = folder.parent / name
            # An earlier release may have hashed a very large file whole.
            ways = self._digests.of_input, self._digests.of_artifact
            if not path.exists() or all(digest_of(path) != receipt.inputs.get(key, "") for digest_of in ways):
                yield (
                    f"{folder}: is older than job {name.partition('/')[0]}, which it reads: {path} has "
                    f"{'changed' if path.exists() else 'gone'} since. Run the workflow again."
                )

    def _check_receipt(
        self,
        folder: Path,
        stage: str,
        schemas: Mapping[str, str | None],
        receipts: dict[str, Receipt],
        documents: dict[str, Any],
    ) -> Iterator[str]:
        """Add a sound receipt to `receipts`, and the valid JSON that it vouches for to `documents`."""
        path = folder / receipt_name(stage)
        receipt = load_receipt(folder, stage)
        try:
            if receipt is None:
                raise TilewrightError(f"{path}: is damaged or has been edited.")
            validate("receipt", receipt.document(), str(path))
        except TilewrightError as error:
            yield str(error)
            return
        receipts[stage] = receipt
        self.files += 1 + len(receipt.wrote)
        changed = receipt.changed_files(folder, self._digests)
        gone = [name for name in whole(changed) if not (folder / name).exists()]
        yield from (f"{folder / name}: is missing." for name in gone)
        for name in (name for name in changed if name.partition("/")[0] not in gone):
            yield f"{folder / name}: " + (
                "does not match its digest." if (folder / name).exists() else "is missing."
            )
        for name in receipt.wrote:
            if name not in changed and (schema := schemas.get(name)):
                try:
                    document = read_json(folder / name)
                    validate(schema, document, str(folder / name))
                    documents[name] = document
                except RequestError:
                    raise
                except TilewrightError as error:
                    yield str(error)
