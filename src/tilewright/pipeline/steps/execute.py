"""Run the placed program, and compare what it sends with what it should."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import VerificationError
from tilewright.formats.matrices.matrix import gather
from tilewright.formats.npy import npy_pieces
from tilewright.pipeline.matrices import open_input, with_repairs
from tilewright.pipeline.meter import INSTRUCTIONS
from tilewright.pipeline.step import JobStep
from tilewright.spatial.api import Program, load_program
from tilewright.spatial.build.lower import product_from_output, product_tape
from tilewright.spatial.run.execute import execute
from tilewright.spatial.run.tape import count_correct, read_labels, read_tape

MAX_MULTIPLY_ADDS = 1 << 28


def run(step: JobStep) -> None:
    step.skipped = step.skipped or _reason_to_skip(step)
    if step.skipped:
        outcome = {"status": "skipped", "reason": step.skipped, "compared_with": None}
    else:
        found = _run_product(step) if "lower" in step.earlier else _run_on_tape(step)
        outcome = {"status": "matched", "reason": None, **found}
    step.write_json("execution.json", {"format": "tilewright.execution/1", **outcome})


def _reason_to_skip(step: JobStep) -> str | None:
    if "lower" not in step.earlier:
        return None if "tape" in step.job.inputs else "The job has no tape."
    rows, inner, columns = step.product_shape
    if rows * inner * columns > MAX_MULTIPLY_ADDS:
        return f"Products are executed up to M·K·N = 2^28, and this one has {rows * inner * columns:,}."
    return None


def _run_product(step: JobStep) -> dict[str, Any]:
    program = load_program(step.artifact("placed.json.gz"))
    tape = with_repairs(step, lambda: product_tape(program, _load(step, "left"), _load(step, "right")))
    output = _output_of(step, program, tape)
    _compare(
        product_from_output(program, output),
        np.load(step.artifact("product.npy"), mmap_mode="r"),
        "the verified product",
    )
    return {"compared_with": "product", "input_words": len(tape), "output_words": len(output)}


def _run_on_tape(step: JobStep) -> dict[str, Any]:
    tape = step.read_input("tape", read_tape)
    labels = step.read_input("labels", read_labels) if "labels" in step.job.inputs else None
    output = _output_of(step, load_program(step.artifact("placed.json.gz")), tape)
    _compare(output, _output_of(step, load_program(step.artifact("program.json.gz")), tape), "the original")
    found = {"compared_with": "original", "input_words": len(tape), "output_words": len(output)}
    if labels is not None:
        found |= {
            "correct": count_correct(output, labels, str(step.input_path("labels"))),
            "total": len(labels),
        }
    step.write_pieces("output.npy", npy_pieces(output.shape, "<u4", [output]))
    return found


def _output_of(step: JobStep, program: Program, tape: NDArray[np.uint32]) -> NDArray[np.uint32]:
    name = str(step.input_path("tape")) if "tape" in step.job.inputs else "the operands"
    with step.progress(INSTRUCTIONS) as progress:
        return execute(program, tape, name, progress=progress).output


def _load(step: JobStep, key: str) -> NDArray[np.int32]:
    tensor = open_input(step, key)
    return gather(tensor.shape, tensor.pieces())


def _compare(found: NDArray[Any], expected: NDArray[Any], reference: str) -> None:
    if not np.array_equal(found, expected):
        raise VerificationError(
            f"The placed program's output differs from that of {reference}. "
            "This is a fault in Tilewright or in the machine; please report it."
        )
