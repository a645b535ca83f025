"""Commands for matrix products. They run the workflow's own steps in a folder of their own."""

import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tilewright.commands.output import AsJson, check_output, show
from tilewright.errors import TilewrightError
from tilewright.files import atomic_write
from tilewright.formats.text import read_json

if TYPE_CHECKING:
    from tilewright.pipeline.jobs import Job

_MATRIX_HELP = "a matrix file, or its description as in the config: '{path: x.csv, header: true}'."

Left = Annotated[str, typer.Argument(help=f"M×K: {_MATRIX_HELP}")]
Right = Annotated[str, typer.Argument(help="K×N, likewise.")]
Memory = Annotated[str, typer.Option(help="The memory budget, from 16MiB.")]
Threads = Annotated[int | None, typer.Option(min=1, help="Threads to use.", show_default="all cores")]


def multiply(
    left: Left,
    right: Right,
    output: Annotated[Path, typer.Option("--output", "-o", help="A .npy or .csv file.")] = Path(
        "product.npy"
    ),
    memory: Memory = "512MiB",
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Multiply two matrices exactly, modulo 2^32, and prove the result by replay.

    If it is stopped, the same command resumes from the checkpoints that it keeps beside the output.
    """
    from tilewright.pipeline.locks import claim_folder

    job = _job(memory, left=left, right=right)
    check_output(output, *job.paths.values(), suffixes=(".npy", ".csv"))
    work = output.with_name(f".{output.name}.tilewright")
    with claim_folder(work):
        try:
            result = _run(job, work, threads)
        except TilewrightError:
            if not (work / job.name / "plan.json").exists():  # There is nothing to resume from.
                shutil.rmtree(work)
            raise
        if output.suffix == ".csv":
            _save_as_csv(work / job.name / "product.npy", output)
        else:
            (work / job.name / "product.npy").replace(output)
        shutil.rmtree(work)
    _show(result | {"output": str(output)}, f"Wrote {output}", as_json)


def verify(
    left: Left,
    right: Right,
    claimed: Annotated[str, typer.Argument(help="M×N: the product to check.")],
    memory: Memory = "512MiB",
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Check every element of someone else's product. Exits 1 if any is wrong."""
    job = _job(memory, left=left, right=right, claimed=claimed)
    with tempfile.TemporaryDirectory(prefix="tilewright-") as work:
        _show(_run(job, Path(work), threads), f"{claimed} is the product", as_json)


def _job(memory: str, **matrices: str) -> "Job[Any]":
    from tilewright.kinds.table import KINDS
    from tilewright.pipeline.config.files import parse_yaml
    from tilewright.pipeline.config.load import ConfigError, parse_jobs

    sources = {
        key: parse_yaml(text, text)[0] if text.startswith("{") and not Path(text).exists() else text
        for key, text in matrices.items()
    }
    try:
        [job] = parse_jobs(
            {"jobs": {"product": {**sources, "memory": memory, "until": "replay"}}}, KINDS, results=None
        )
    except ConfigError as error:
        raise TilewrightError(
            "\n".join(line.removeprefix("job product, key ") for line in error.mistakes)
        ) from None
    return job


def _run(job: "Job[Any]", work: Path, threads: int | None) -> dict[str, Any]:
    from tilewright.kinds.product.matrices import product_shape
    from tilewright.kinds.product.report import input_warnings
    from tilewright.kinds.table import KINDS
    from tilewright.native.threads import available_cores
    from tilewright.pipeline.graph import Graph
    from tilewright.pipeline.layout import Workspace
    from tilewright.pipeline.runner import run_stage

    workspace = Workspace(work, work, KINDS)
    task = Graph([job]).task(job.name)
    for stage in job.stages:
        step = run_stage(workspace, task, stage, threads or available_cores(), interactive=True)
    replay = read_json(step.folder / "replay.json")
    warnings = list(input_warnings(step.read_json("manifest.json")["inputs"], replay["overflow"]))
    fields = {field: replay[field] for field in ("verified", "output_root", "overflow")}
    return {"shape": list(product_shape(step)), **fields, "warnings": warnings}


def _save_as_csv(product: Path, output: Path) -> None:
    import numpy as np

    with atomic_write(output) as file:
        np.savetxt(file, np.load(product, mmap_mode="r"), fmt="%d", delimiter=",")


def _show(result: dict[str, Any], outcome: str, as_json: bool) -> None:
    rows, _, columns = result["shape"]
    lines = [
        f"{outcome}: {rows:,}×{columns:,}, every element verified.",
        f"Output root: {result['output_root']}",
        *(f"Warning: {warning}" for warning in result["warnings"]),
    ]
    show(result, lines, as_json)
