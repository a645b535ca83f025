"""Run the placed program of a product. It must give the verified product."""

from typing import Any

import numpy as np

from tilewright.kinds.chip.execute import compare, output_of, write_matched, write_skipped
from tilewright.kinds.product.matrices import load_operand, product_shape
from tilewright.pipeline.step import JobStep
from tilewright.spatial.api import load_program
from tilewright.spatial.build.lower import product_from_output, product_tape

MAX_MULTIPLY_ADDS = 1 << 28


def run(step: JobStep[Any]) -> None:
    if reason := step.skipped or _too_large(*product_shape(step)):
        write_skipped(step, reason)
        return
    program = load_program(step.artifact("placed.json.gz"))
    tape = product_tape(program, load_operand(step, "left"), load_operand(step, "right"))
    output = output_of(step, program, tape, "the operands")
    verified = np.load(step.artifact("product.npy"), mmap_mode="r")
    compare(product_from_output(program, output), verified, "the verified product")
    write_matched(step, compared_with="product", input_words=len(tape), output_words=len(output))


def _too_large(rows: int, inner: int, columns: int) -> str | None:
    if rows * inner * columns > MAX_MULTIPLY_ADDS:
        return f"Products are executed up to M·K·N = 2^28, and this one has {rows * inner * columns:,}."
    return None
