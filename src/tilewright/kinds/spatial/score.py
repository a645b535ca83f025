"""Price a program in energy and cycles."""

from typing import Any

from tilewright.pipeline.step import JobStep
from tilewright.spatial.api import AnyProgram, load_any_program, score_any_program


def run(step: JobStep[Any]) -> None:
    if not step.skipped:
        write_score(step, load_any_program(step.artifact("program.json.gz")))


def write_score(step: JobStep[Any], program: AnyProgram) -> None:
    score = score_any_program(program)
    step.write_json("score.json", score.document())
    step.write_json("profile.json", score.profile.document())
