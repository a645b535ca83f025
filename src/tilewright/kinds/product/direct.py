"""One product outside a workflow: the same steps, in a folder of their own."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from tilewright.arithmetic.elements import Elements
from tilewright.errors import TilewrightError
from tilewright.files import atomic_write, check_output, destination
from tilewright.formats.matrices.export import EXPORT_SUFFIXES, export_named_by
from tilewright.formats.matrices.sparse_export import SPARSE_EXPORTS
from tilewright.formats.zarr_array import METADATA, check_replaceable
from tilewright.gemm.matmul_inputs import thread_count
from tilewright.kinds.product.draft import Draft
from tilewright.kinds.product.exports import Content, files_of
from tilewright.kinds.product.ingest import ProductStep
from tilewright.kinds.product.record import Record
from tilewright.kinds.product.replay import checked, repaired, results_of
from tilewright.kinds.product.report import warnings_of
from tilewright.kinds.product.results import Values
from tilewright.kinds.product.settings import Multiplying, ProductJob
from tilewright.kinds.product.sparse_sizes import HUGE_ELEMENTS
from tilewright.kinds.product.zarr_result import ZarrResult
from tilewright.pipeline.config.load import ConfigError, parse_jobs
from tilewright.pipeline.digests import digest_value
from tilewright.pipeline.graph import Graph
from tilewright.pipeline.jobs import Job
from tilewright.pipeline.kind import load_function
from tilewright.pipeline.layout import LOGS
from tilewright.pipeline.locks import claim_folder
from tilewright.pipeline.runner import run_stage, run_step
from tilewright.pipeline.workspace import Workspace
from tilewright.schemas import load_schema
from tilewright.urls.url import Url

if TYPE_CHECKING:
    from tilewright.kinds.product.estimate import Estimate

Delivered = TypeVar("Delivered")

_NAME = "product"


@dataclass(frozen=True)
class CheckedProduct:
    """Has the fields of replay.json as attributes, and is true when `verified`.

    `shape` is M, K and N, and `array_shape` the result's own. `message` says what is wrong with a claim.
    """

    document: dict[str, Any]
    message: str | None = None
    product: Any = None
    requantized: Elements | None = None

    @classmethod
    def of(cls, record: Record, fields: dict[str, Any], warnings: list[str]) -> Self:
        document = {
            "shape": list(record.product_shape),
            "array_shape": list(record.stacking.shape),
            **record.system.settings,
            **{field: value for field, value in fields.items() if field != "format"},
            "warnings": warnings,
        }
        return cls(document)

    def __getattr__(self, name: str) -> Any:
        optional = ("output", "diff", "arithmetic", "modulus", *load_schema("replay")["properties"])
        if name in vars(self).get("document", ()) or name in optional:
            return self.document.get(name)
        raise AttributeError(name)

    def __bool__(self) -> bool:
        return bool(self.verified)


class _TooWideError(TilewrightError):
    """A result does not fit the file that was asked for, but would fit the `advised` one."""

    def __init__(self, path: Path, option: str) -> None:
        self.advised = _as_text(path)
        super().__init__(
            f"{path}: cannot hold these values, which are wider than 64 bits. "
            f"Run again with `--{option} {self.advised}`."
        )


def multiply_in_memory(
    config: dict[str, Any], threads: int | None, kind: type[Multiplying] = ProductJob
) -> CheckedProduct:
    def load(step: ProductStep, results: dict[str, Values]) -> dict[str, Elements]:
        is_sparse = config.get("result") == "sparse"
        return {
            name: repaired(step, values.array if is_sparse else partial(Values.array, values))
            for name, values in results.items()
        }

    with _temporary_folder() as work:
        answer, arrays = _run(_job_for(config, None, kind), work, threads, load)
    return replace(answer, product=arrays["product"], requantized=arrays.get("requantized"))


def multiply_to_file(
    config: dict[str, Any], output: Path | None, threads: int | None, kind: type[Multiplying] = ProductJob
) -> CheckedProduct:
    """Without an `output`, the file is named as in a job's folder. A run that is stopped can be resumed."""
    job = _job_for(config, output, kind)
    name = "requantized" if job.settings.requantize else "product"
    wanted = output or Path(f"{name}.{'npz' if config.get('result') == 'sparse' else 'npy'}")
    _check_destination(wanted, job)

    def write(step: ProductStep, results: dict[str, Values]) -> Path:
        values, path = results[name], wanted
        # A file that the user did not name is never replaced.
        if output is None and not values.fits_npy and not _as_text(wanted).exists():
            path = _as_text(wanted)
        if draft.holds(values):
            draft.publish(path)
        else:
            _write(step, values, path, "output")
        return path

    with _resumable_folder(wanted) as work:
        draft = Draft(work / "unpublished.npy")
        is_drafted = (
            kind is ProductJob and _export_of(wanted) == "npy" and not isinstance(destination(wanted), Url)
        )
        try:
            answer, path = _run(job, work, threads, write, draft if is_drafted else None)
        finally:
            draft.path.unlink(missing_ok=True)
    answer.document["output"] = str(path)
    if path != wanted and wanted.exists():
        answer.document["warnings"].append(f"{wanted} is not this run's result; {path} is")
    return answer


def multiply_to_folder(
    config: dict[str, Any], folder: Path | None, threads: int | None, kind: type[Multiplying] = ProductJob
) -> CheckedProduct:
    """Writes the results and the exports that a job would."""
    job = _job(config, kind)
    if folder is None or folder.is_file() or _export_of(folder) or _is_zarr(folder):
        raise TilewrightError("`export` writes several files. Name a folder for them as `output` (--output).")
    for name in job.settings.extras_wanted(job.paths):
        check_output(folder / name, *job.paths.values())

    def write(step: ProductStep, results: dict[str, Values]) -> None:
        for name, content in files_of(step, results):
            _write_content(step, folder / name, content)

    with _resumable_folder(folder / "product.npy") as work:
        answer, _ = _run(job, work, threads, write)
    answer.document["output"] = str(folder)
    return answer


def plan_product(config: dict[str, Any], output: Path | None, threads: int | None) -> "Estimate":
    from tilewright.kinds.product.estimate import estimate

    if config.get("result") == "sparse" or (output and _export_of(output) in SPARSE_EXPORTS):
        raise TilewrightError(
            "A sparse product cannot be planned from headers, as its cost depends on where the entries lie. "
            "Run it: its progress shows the time left, and a job's plan.json counts its terms."
        )
    if output and not _is_zarr(output):
        _check_suffix(output, is_sparse=False, takes_zarr=True)
    job = _job(config | {"result": "zarr" if output and _is_zarr(output) else "npy"})
    return estimate(job, thread_count(threads))


def verify_claim(config: dict[str, Any], diff: Path | None, threads: int | None) -> CheckedProduct:
    if config["claimed"] is None:
        raise TilewrightError("claimed: is None. Give the product to check.")
    job = _job_for(config | {"diff": diff is not None}, diff, ProductJob)
    if diff is not None:
        _check_destination(diff, job, takes_zarr=False)

    def write(step: ProductStep, results: dict[str, Values]) -> bool:
        if diff is not None and "diff" in results:
            _write(step, results["diff"], diff, "diff")
        return "diff" in results

    with _temporary_folder() as work:
        answer, wrote = _run(job, work, threads, write)
    if diff is not None and wrote:
        answer.document["diff"] = str(diff)
    elif diff is not None:
        answer.document["warnings"].append(f"{diff} was not written, as the claim has another shape")
    return answer


def _job_for(config: dict[str, Any], output: Path | None, kind: type[Multiplying]) -> Job[Any]:
    """With the `result` that suits the output's format."""
    if output and not config.get("result"):
        implied = "zarr" if _is_zarr(output) else "sparse" if _export_of(output) in SPARSE_EXPORTS else None
        config = config | {"result": implied}
    return _job(config, kind)


def _job(config: dict[str, Any], kind: type[Multiplying] = ProductJob) -> Job[Any]:
    given = {key: value for key, value in config.items() if value is not None}
    try:
        [job] = parse_jobs({"jobs": {_NAME: given | {"until": "replay"}}}, [kind], results=None)
    except ConfigError as error:
        mistakes = (line.removeprefix(f"job {_NAME}, key ") for line in error.mistakes)
        raise TilewrightError("\n".join(mistakes)) from None
    return job


def _run(
    job: Job[Multiplying],
    work: Path,
    threads: int | None,
    write: Callable[[ProductStep, dict[str, Values]], Delivered],
    draft: Draft | None = None,
) -> tuple[CheckedProduct, Delivered]:
    """`write` takes the place of publishing, so that a result is written once and where it is wanted."""
    workspace, task = Workspace(work, work, [type(job.settings)]), Graph([job]).task(job.name)
    threads = thread_count(threads)
    for stage in job.stages_before(job.last_stage):
        options: dict[str, Any] = {"draft": draft} if draft and stage == "gemm" else {}
        run_stage(workspace, task, stage, threads, interactive=True, **options)
    step: ProductStep = ProductStep(
        workspace=workspace,
        folder=work / job.name,
        stage=job.last_stage,
        schemas={},
        threads=threads,
        interactive=True,
        task=task,
    )
    finished: list[tuple[CheckedProduct, Delivered]] = []
    run_step(step, lambda: finished.append(load_function(job.settings.deliver)(step, write)))
    return finished[0]


def deliver(
    step: ProductStep, write: Callable[[ProductStep, dict[str, Values]], Delivered]
) -> tuple[CheckedProduct, Delivered]:
    outcome, record = checked(step), Record.of(step)
    replay = outcome.document()
    answer = CheckedProduct.of(record, replay, warnings_of(record, replay))
    message = None if outcome.verified else str(outcome.rejection())
    return replace(answer, message=message), write(step, results_of(outcome))


def _is_zarr(path: Path) -> bool:
    return path.suffix.lower() == ".zarr"


def _export_of(path: Path) -> str | None:
    suffix = path.suffix.lower().removeprefix(".")
    return suffix if suffix in SPARSE_EXPORTS else export_named_by(path)


def _as_text(path: Path) -> Path:
    """The file for values of any width."""
    return path.with_suffix(".mtx" if _export_of(path) == "npz" else ".csv")


def _check_destination(path: Path, job: Job[Multiplying], takes_zarr: bool = True) -> None:
    is_sparse = job.settings.result == "sparse"
    takes_zarr &= not is_sparse
    if takes_zarr and _is_zarr(path):
        check_replaceable(destination(path))
        check_output(path / METADATA, *job.paths.values())
        return
    _check_suffix(path, is_sparse, takes_zarr)
    check_output(path, *job.paths.values())


def _check_suffix(path: Path, is_sparse: bool, takes_zarr: bool) -> None:
    if (_export_of if is_sparse else export_named_by)(path) is None:
        sparse = [f".{name}" for name in SPARSE_EXPORTS]
        suffixes = ", ".join([*EXPORT_SUFFIXES, *[".zarr"] * takes_zarr, *sparse])
        raise TilewrightError(f"{path}: cannot be written in that format. End its name in one of {suffixes}.")


def _write(step: ProductStep, values: Values, path: Path, option: str) -> None:
    export = _export_of(path) or values.own_format
    if (export in ("npy", "npz") or _is_zarr(path)) and not values.fits_npy:
        raise _TooWideError(path, option)
    if (
        step.settings.result == "sparse"
        and export not in SPARSE_EXPORTS
        and prod(values.shape) > HUGE_ELEMENTS
    ):
        raise TilewrightError(
            f"{path}: would hold all {prod(values.shape):,} elements. End its name in .npz or .mtx."
        )
    if _is_zarr(path):
        repaired(step, ZarrResult(step, values, destination(path)).replace)
    else:
        _write_content(step, path, partial(values.file_pieces, export, step.settings.words_per_line))


def _write_content(step: ProductStep, path: Path, content: Content) -> None:
    def write() -> None:
        with atomic_write(path) as file:
            file.writelines(content())

    repaired(step, write)


@contextmanager
def _temporary_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="tilewright-") as work:
        yield Path(work)


@contextmanager
def _resumable_folder(output: Path) -> Iterator[Path]:
    """Beside the output, or for a URL in the working folder. It outlasts a failure if it has checkpoints."""
    work = _folder_for(output)
    with claim_folder(work):
        try:
            yield work
        except TilewrightError as error:
            if isinstance(error, _TooWideError) and not (advised := _folder_for(error.advised)).exists():
                work.rename(advised)
            elif not any((work / _NAME / LOGS).glob("*.checkpoints")):
                shutil.rmtree(work)
            raise
        shutil.rmtree(work)


def _folder_for(output: Path) -> Path:
    target = destination(output)
    if isinstance(target, Url):
        return Path(f".{target.name}.{digest_value(str(target))[:8]}.tilewright").absolute()
    return target.with_name(f".{target.name}.tilewright")
