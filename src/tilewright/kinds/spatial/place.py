"""The allocate stage of a program: order its regions for least energy, and optimize it if the job says so."""

from typing import Any

from tilewright.errors import TilewrightError
from tilewright.pipeline.meter import INSTRUCTIONS
from tilewright.pipeline.step import JobStep
from tilewright.spatial.api import NOT_SERIAL, ChipProgram, Program, load_any_program, program_bytes
from tilewright.spatial.optimize.place import place
from tilewright.spatial.parallel.place import place_on_chip
from tilewright.spatial.parallel.profile import recorded_timing


def run(step: JobStep[Any]) -> None:
    if step.skipped:
        return
    program = load_any_program(step.artifact("program.json.gz"))
    if isinstance(program, ChipProgram):
        if step.settings.chip.optimize:
            raise TilewrightError(
                f"{step.input_path('program')}: {NOT_SERIAL} Remove `optimize` from the job."
            )
        placement = place_on_chip(program, recorded_timing(step.read_json("profile.json")))
    else:
        if step.settings.chip.optimize:
            _optimize(step, program)
        placement = place(program)
    step.write("placed.json.gz", program_bytes(placement.program))
    step.write_json("placed-score.json", placement.score.document())
    step.write_json("placed-profile.json", placement.score.profile.document())
    step.write_json("allocation.json", placement.document())


def _optimize(step: JobStep[Any], program: Program) -> None:
    from tilewright.spatial.optimize.optimizer import optimize_program

    with step.progress(INSTRUCTIONS) as progress:
        result = optimize_program(program, progress)
    step.write("optimized.json.gz", program_bytes(result.program))
    step.write_json("optimized-score.json", result.score.document())
    step.write_json("optimization.json", result.document())
