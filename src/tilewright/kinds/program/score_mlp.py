"""The score stage of a generated learner."""

from tilewright.kinds.chip.score import write_score
from tilewright.kinds.program.settings import MlpJob
from tilewright.pipeline.step import JobStep
from tilewright.spatial.api import program_bytes
from tilewright.spatial.build.mlp import MlpSettings, build_mlp


def run(step: JobStep[MlpJob]) -> None:
    program = build_mlp(MlpSettings(**step.settings.mlp))
    step.write("program.json.gz", program_bytes(program))
    write_score(step, program)
