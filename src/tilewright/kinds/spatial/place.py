"""The allocate stage of a program: order its regions for least energy, and optimize it if the job says so."""

from typing import Any

from tilewright.pipeline.meter import INSTRUCTIONS
from tilewright.pipeline.step import JobStep
from tilewright.spatial.api import load_program, place_program, program_bytes, require_serial
from tilewright.spatial.program.model import SerialProgram


def run(step: JobStep[Any]) -> None:
    if step.skipped:
        return
    program = load_program(step.artifact("program.json.gz"))
    if step.settings.spatial.optimize:
        name = str(step.input_path("program")) if step.job.has_input("program") else program.name
        _optimize(step, require_serial(program, name, "Remove `optimize` from the job."))
    placement = place_program(program, step.read_json("profile.json"))
    step.write("placed.json.gz", program_bytes(placement.program))
    step.write_json("placed-score.json", placement.score.document())
    step.write_json("placed-profile.json", placement.score.profile.document())
    step.write_json("allocation.json", placement.document())


def _optimize(step: JobStep[Any], program: SerialProgram) -> None:
    from tilewright.spatial.optimize.optimizer import optimize_program

    with step.progress(None) as working, step.progress(INSTRUCTIONS) as executing:
        result = optimize_program(
            program, step.settings.spatial.time_limit, None, working, working, executing
        )
    step.write("optimized.json.gz", program_bytes(result.program))
    step.write_json("optimized-score.json", result.score.document())
    step.write_json("optimization.json", result.document())
