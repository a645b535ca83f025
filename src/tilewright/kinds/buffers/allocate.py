"""The allocate stage of a tile dump or buffer CSV."""

from functools import partial

from tilewright.allocator.api import solve
from tilewright.allocator.formats.sources import read_buffers
from tilewright.kinds.buffers.settings import BuffersJob
from tilewright.pipeline.step import JobStep


def run(step: JobStep[BuffersJob]) -> None:
    settings = step.settings
    buffers = step.read_input("buffers", partial(read_buffers, capacity=settings.capacity))
    with step.progress(None) as progress:
        allocation = solve(buffers.problem, settings.time_limit, progress)
    if allocation.addresses is not None:
        step.write(buffers.placed_name, buffers.placed_bytes(allocation.addresses))
    step.write_json("allocation.json", allocation.document())
    for sentence in allocation.describe():
        step.log(sentence)
