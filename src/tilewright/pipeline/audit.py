"""Checking a results folder on its own: schemas, digests and the chain of receipts."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.source import matrix_shape
from tilewright.formats.npy import npy_pieces, read_npy_header
from tilewright.formats.text import read_json
from tilewright.formats.units import MIB
from tilewright.pipeline.digests import Digests
from tilewright.pipeline.jobs import STAGES
from tilewright.pipeline.layout import ARTIFACTS, REPORT_FILES, STORE, receipt_name
from tilewright.pipeline.receipts import Receipt, load_receipt
from tilewright.schemas import validate
from tilewright.store.manifest import Manifest, chunk_digest


@dataclass(frozen=True)
class Audit:
    """`problems` fail the audit. `notes` are true of a sound folder too."""

    jobs: int
    files: int
    problems: list[str]
    notes: list[str]


def audit(results: Path) -> Audit:
    if not results.is_dir():
        raise TilewrightError(f"{results}: is not a folder. Give the `results` folder of a run.")
    folders = job_folders(results)
    if not folders and not (results / receipt_name("report")).exists():
        raise TilewrightError(f"{results}: holds no results. Give the folder that has summary.json.")
    auditor = _Auditor()
    problems = [problem for folder in folders for problem in auditor.check_job(folder)]
    problems += auditor.check_report(results, folders)
    return Audit(len(folders), auditor.files, list(dict.fromkeys(problems)), auditor.notes)


def job_folders(results: Path) -> list[Path]:
    names = [*ARTIFACTS, *map(receipt_name, STAGES)]
    folders = sorted(folder for folder in results.iterdir() if folder.is_dir() and folder.name != STORE)
    return [folder for folder in folders if any((folder / name).exists() for name in names)]


class _Auditor:
    def __init__(self) -> None:
        self._digests = Digests()
        self.files = 0
        self.notes: list[str] = []

    def check_job(self, folder: Path) -> Iterator[str]:
        receipts: dict[str, Receipt] = {}
        documents: dict[str, Any] = {}
        for stage in STAGES:
            if (folder / receipt_name(stage)).exists():
                earlier = {receipt_name(name) for name in receipts}
                yield from self._check_receipt(folder, stage, receipts, documents)
                receipt = receipts.get(stage)
                if receipt and stage != "manifest" and not (earlier and earlier <= receipt.read.keys()):
                    yield f"{folder / receipt_name(stage)}: does not follow from the receipts before it."
        vouched = {name for receipt in receipts.values() for name in receipt.wrote}
        for name in ARTIFACTS:
            if name not in vouched and (folder / name).exists():
                yield f"{folder / name}: no receipt vouches for it."
        if "replay.json" in documents and "manifest.json" in documents:
            yield from _check_product(folder, documents)

    def check_report(self, results: Path, folders: list[Path]) -> Iterator[str]:
        documents: dict[str, Any] = {}
        if (results / receipt_name("report")).exists():
            yield from self._check_receipt(results, "report", {}, documents)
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

    def _check_receipt(
        self, folder: Path, stage: str, receipts: dict[str, Receipt], documents: dict[str, Any]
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
        for name in changed:
            yield f"{folder / name}: " + (
                "does not match its digest." if (folder / name).exists() else "is missing."
            )
        for name in receipt.wrote:
            if name not in changed and (kind := "summary" if name == "summary.json" else ARTIFACTS.get(name)):
                try:
                    document = read_json(folder / name)
                    of_program = kind == "allocation" and "score" in receipts
                    validate("program-allocation" if of_program else kind, document, str(folder / name))
                    documents[name] = document
                except TilewrightError as error:
                    yield str(error)


def _check_product(folder: Path, documents: dict[str, Any]) -> Iterator[str]:
    """The published values must be the very ones that replay verified."""
    manifest, verified = documents["manifest.json"], documents["replay.json"]["output_root"]
    made = documents.get("gemm.json", {}).get("output_root") or manifest["inputs"].get("claimed", {}).get(
        "digest"
    )
    if made not in (None, verified):
        yield f"{folder / 'replay.json'}: verifies another product than the job's."
    path = folder / "product.npy"
    if path.is_file() and _root_of(path, manifest.get("image", {}).get("io_bytes", MIB)) != verified:
        yield f"{path}: does not hold the values that replay verified."


def _root_of(path: Path, chunk_bytes: int) -> str | None:
    """The manifest root of a `.npy` file, if it is laid out as replay writes it."""
    with suppress(TilewrightError), path.open("rb") as file:
        shape = matrix_shape(read_npy_header(file, str(path))[0], str(path))
        header = b"".join(npy_pieces(shape, "<i4", []))
        file.seek(0)
        if file.read(len(header)) == header and path.stat().st_size == len(header) + 4 * shape[0] * shape[1]:
            chunks = iter(partial(file.read, chunk_bytes), b"")
            return Manifest(shape, chunk_bytes, tuple(map(chunk_digest, chunks))).root
    return None
