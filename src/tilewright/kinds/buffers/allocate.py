"""The allocate stage of a tile dump, a buffer CSV or a model."""

from tilewright.allocator.api import solve_file
from tilewright.kinds.buffers.reading import reader
from tilewright.kinds.buffers.settings import BuffersJob
from tilewright.pipeline.step import JobStep


def run(step: JobStep[BuffersJob]) -> None:
    file = step.read_input("buffers", reader(step.settings))
    for warning in file.warnings:
        step.log(f"Warning: {warning}")
    with step.progress(None) as progress:
        allocation = solve_file(file, step.settings.time_limit, progress)
    if allocation.addresses is not None:
        step.write(file.placed_name, file.placed_bytes(allocation.addresses, allocation.memories))
    step.write_json("allocation.json", allocation.document())
    step.metrics |= allocation.measurement()
    for sentence in allocation.describe():
        step.log(sentence)
