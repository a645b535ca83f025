"""Turn a verified product into a blocked spatial program, for one core or for many."""

from typing import Any

from tilewright.arithmetic.systems import INT32
from tilewright.kinds.product.record import Record
from tilewright.kinds.product.sources import PARAMETER_KEYS
from tilewright.pipeline.step import JobStep
from tilewright.spatial.api import program_bytes
from tilewright.spatial.build.lower import TooLargeError, lower_product, naive_product
from tilewright.spatial.build.parallel_product import lower_parallel
from tilewright.spatial.optimize.place import place


def run(step: JobStep[Any]) -> None:
    record = Record.of(step)
    if reason := _reason_not_lowered(record):
        step.skipped = reason
        return
    shape, cores = record.product_shape, step.settings.spatial.cores
    try:
        program = lower_product(*shape) if cores == 1 else lower_parallel(*shape, cores)
    except TooLargeError as error:
        step.skipped = str(error)
        return
    try:
        naive_energy = place(naive_product(*shape)).score.energy_fj
    except TooLargeError:
        naive_energy = None
    step.write("program.json.gz", program_bytes(program))
    step.write_json(
        "lowering.json",
        {"format": "tilewright.lowering/1", "shape": list(shape), "naive_energy_fj": naive_energy},
    )


def _reason_not_lowered(record: Record) -> str | None:
    if record.is_sparse:
        return "The chip computes dense products, and this one is sparse."
    if record.system != INT32:
        return f"The chip computes in int32, and this product is taken {record.system.wording}."
    if record.inputs.keys() & PARAMETER_KEYS:
        return "The chip computes plain products, without zero points, bias or requantization."
    if any(len(record.inputs[key].shape) != 2 for key in ("left", "right")):
        return "The chip computes the product of two matrices, and this job has a vector or a stack."
    return None
