"""Price a program in energy and cycles."""

from tilewright.pipeline.step import JobStep
from tilewright.spatial.api import load_program, program_bytes, score_program
from tilewright.spatial.build.mlp import MlpSettings, build_mlp


def run(step: JobStep) -> None:
    if step.skipped:
        return
    if "lower" in step.earlier:
        program = load_program(step.artifact("program.json.gz"))
    else:
        mlp = step.job.mlp
        program = step.read_input("program", load_program) if mlp is None else build_mlp(MlpSettings(**mlp))
        step.write_checked("program.json.gz", program_bytes(program))
    score = score_program(program)
    step.write_json("score.json", score.document())
    step.write_json("profile.json", score.profile.document())
