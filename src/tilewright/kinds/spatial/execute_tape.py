"""Run the placed program on the job's tape. It must send what the original does."""

from typing import Any

import numpy as np

from tilewright.formats.npy import npy_pieces
from tilewright.kinds.spatial.execute import programs_to_run, require, write_matched, write_skipped
from tilewright.kinds.spatial.settings import MlpJob
from tilewright.pipeline.meter import INSTRUCTIONS
from tilewright.pipeline.step import JobStep
from tilewright.spatial.api import load_program
from tilewright.spatial.build.mlp import build_mlp
from tilewright.spatial.build.parallel_mlp import gather_parameters
from tilewright.spatial.program.model import Program
from tilewright.spatial.run.execute import Execution, execute
from tilewright.spatial.run.tape import measure_accuracy, read_labels, read_tape


def run(step: JobStep[Any]) -> None:
    if not step.job.has_input("tape"):
        write_skipped(step, "The job has no tape.")
        return
    tape, job = step.read_input("tape", read_tape), step.settings
    labels = step.read_input("labels", read_labels) if step.job.has_input("labels") else None

    def on_tape(program: Program) -> Execution:
        with step.progress(INSTRUCTIONS) as progress:
            return execute(program, tape, str(step.input_path("tape")), progress=progress)

    def from_file(name: str) -> Execution:
        return on_tape(load_program(step.artifact(f"{name}.json.gz")))

    if isinstance(job, MlpJob) and job.spatial.cores > 1:
        reference, found, serial = "serial learner", from_file("placed"), on_tape(build_mlp(job.mlp))
        output, learned = serial.output, gather_parameters(job.mlp, job.spatial.cores, found.regions)
        pairs = [(found.output, output), *((bits, serial.regions[name]) for name, bits in learned.items())]
        require(all(np.array_equal(*pair) for pair in pairs), "placed", f"the {reference}")
    else:
        reference, output = "original", from_file("program").output
        for name in programs_to_run(step):
            require(np.array_equal(from_file(name).output, output), name, f"the {reference}")
    accuracy = {} if labels is None else measure_accuracy(output, labels, str(step.input_path("labels")))
    step.write_pieces("output.npy", npy_pieces(output.shape, "<u4", [output]))
    write_matched(step, compared_with=reference, input_words=len(tape), output_words=len(output), **accuracy)
