"""Price a program in energy and cycles."""

from typing import Any

from tilewright.pipeline.step import JobStep
from tilewright.spatial.api import load_program, program_bytes, score_program
from tilewright.spatial.program.model import Program


def run_lowered(step: JobStep[Any]) -> None:
    if not step.skipped:
        _write_score(step, load_program(step.artifact("program.json.gz")))


def run_file(step: JobStep[Any]) -> None:
    write_program(step, step.read_input("program", load_program))


def write_program(step: JobStep[Any], program: Program) -> None:
    step.write("program.json.gz", program_bytes(program))
    _write_score(step, program)


def _write_score(step: JobStep[Any], program: Program) -> None:
    score = score_program(program)
    step.write_json("score.json", score.document())
    step.write_json("profile.json", score.profile.document())
