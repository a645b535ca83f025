"""The score stage of a generated learner."""

from tilewright.kinds.spatial.score import write_score
from tilewright.kinds.spatial.settings import MlpJob
from tilewright.pipeline.step import JobStep
from tilewright.spatial.api import program_bytes
from tilewright.spatial.build.chip_mlp import build_chip_mlp
from tilewright.spatial.build.mlp import build_mlp


def run(step: JobStep[MlpJob]) -> None:
    mlp, cores = step.settings.mlp, step.settings.chip.cores
    program = build_mlp(mlp) if cores == 1 else build_chip_mlp(mlp, cores)
    step.write("program.json.gz", program_bytes(program))
    write_score(step, program)
