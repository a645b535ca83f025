"""Turn a verified product into a blocked spatial program, for one core or for many."""

from typing import Any

from tilewright.kinds.product.matrices import product_shape, reason_not_lowered
from tilewright.pipeline.step import JobStep
from tilewright.spatial.api import program_bytes
from tilewright.spatial.build.lower import TooLargeError, lower_product, naive_product
from tilewright.spatial.build.parallel_product import lower_parallel
from tilewright.spatial.optimize.place import place


def run(step: JobStep[Any]) -> None:
    if reason := reason_not_lowered(step):
        step.skipped = reason
        return
    shape, cores = product_shape(step), step.settings.spatial.cores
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
