"""The score stage of a generated learner."""

from tilewright.kinds.spatial.score import write_program
from tilewright.kinds.spatial.settings import MlpJob
from tilewright.pipeline.step import JobStep
from tilewright.spatial.build.mlp import build_mlp
from tilewright.spatial.build.parallel_mlp import build_parallel_mlp


def run(step: JobStep[MlpJob]) -> None:
    mlp, cores = step.settings.mlp, step.settings.spatial.cores
    write_program(step, build_mlp(mlp) if cores == 1 else build_parallel_mlp(mlp, cores))
