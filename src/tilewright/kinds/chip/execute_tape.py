"""Run the placed program on the job's tape. It must send what the original does."""

from typing import Any

from tilewright.formats.npy import npy_pieces
from tilewright.kinds.chip.execute import compare, output_of, write_matched, write_skipped
from tilewright.pipeline.step import JobStep
from tilewright.spatial.api import load_program
from tilewright.spatial.run.tape import count_correct, read_labels, read_tape


def run(step: JobStep[Any]) -> None:
    if not step.job.has_input("tape"):
        write_skipped(step, "The job has no tape.")
        return
    tape, name = step.read_input("tape", read_tape), str(step.input_path("tape"))
    labels = step.read_input("labels", read_labels) if step.job.has_input("labels") else None
    output = output_of(step, load_program(step.artifact("placed.json.gz")), tape, name)
    compare(
        output, output_of(step, load_program(step.artifact("program.json.gz")), tape, name), "the original"
    )
    accuracy = {}
    if labels is not None:
        accuracy = {
            "correct": count_correct(output, labels, str(step.input_path("labels"))),
            "total": len(labels),
        }
    step.write_pieces("output.npy", npy_pieces(output.shape, "<u4", [output]))
    write_matched(step, compared_with="original", input_words=len(tape), output_words=len(output), **accuracy)
