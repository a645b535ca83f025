"""The score stage of a user's program."""

from typing import Any

from tilewright.kinds.spatial.score import write_score
from tilewright.pipeline.step import JobStep
from tilewright.spatial.api import load_any_program, program_bytes


def run(step: JobStep[Any]) -> None:
    program = step.read_input("program", load_any_program)
    step.write("program.json.gz", program_bytes(program))
    write_score(step, program)
