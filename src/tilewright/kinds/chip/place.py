"""The allocate stage of a program: order its regions for least energy."""

from typing import Any

from tilewright.pipeline.step import JobStep
from tilewright.spatial.api import load_program, program_bytes
from tilewright.spatial.optimize.place import place


def run(step: JobStep[Any]) -> None:
    if step.skipped:
        return
    placement = place(load_program(step.artifact("program.json.gz")))
    step.write("placed.json.gz", program_bytes(placement.program))
    step.write_json("placed-score.json", placement.score.document())
    step.write_json("placed-profile.json", placement.score.profile.document())
    step.write_json("allocation.json", placement.document())
