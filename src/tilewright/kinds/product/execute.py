"""Run the placed program of a product. It must give the verified product."""

import io
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.formats.npy import gather
from tilewright.kinds.product.matrices import computed_results, input_of, with_repairs
from tilewright.kinds.product.record import Record
from tilewright.kinds.spatial.execute import programs_to_run, require, write_matched, write_skipped
from tilewright.pipeline.meter import INSTRUCTIONS
from tilewright.pipeline.step import JobStep
from tilewright.spatial.api import load_program
from tilewright.spatial.build.tape_order import is_product, tape_pieces
from tilewright.spatial.run.execute import stream

MAX_MULTIPLY_ADDS = 1 << 28


def run(step: JobStep[Any]) -> None:
    if reason := step.skipped or _too_large(*Record.of(step).product_shape):
        write_skipped(step, reason)
        return
    for name in programs_to_run(step):
        program = load_program(step.artifact(f"{name}.json.gz"))
        verified = _verified(step)
        with step.progress(INSTRUCTIONS) as progress:
            tape = tape_pieces(program, partial(_operand, step))
            require(
                is_product(program, stream(program, tape, progress), verified), name, "the verified product"
            )
    write_matched(
        step, compared_with="product", input_words=program.input_words, output_words=program.output_words
    )


def _verified(step: JobStep[Any]) -> NDArray[np.int32]:
    if step.has_artifact("product.npy"):
        path = step.artifact("product.npy")
        values: NDArray[np.int32] = (
            np.load(io.BytesIO(path.read_bytes())) if step.workspace.bucket else np.load(path, mmap_mode="r")
        )
        return values
    [tensor] = computed_results(step)
    return gather(Record.of(step).stacking.shape, tensor.pieces(), tensor.dtype)


def _operand(step: JobStep[Any], key: str) -> NDArray[np.int32]:
    def load() -> NDArray[np.int32]:
        tensor = input_of(step, key)
        return gather(tensor.shape, tensor.pieces(), tensor.dtype)

    return with_repairs(step, load)


def _too_large(rows: int, inner: int, columns: int) -> str | None:
    if rows * inner * columns > MAX_MULTIPLY_ADDS:
        return f"Products are executed up to M·K·N = 2^28, and this one has {rows * inner * columns:,}."
    return None
