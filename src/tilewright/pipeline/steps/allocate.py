"""The allocate stage of a tile dump or buffer CSV."""

from functools import partial

from tilewright.allocator.api import solve
from tilewright.allocator.formats.sources import read_buffers
from tilewright.pipeline.step import JobStep


def run(step: JobStep) -> None:
    job = step.job
    buffers = step.read_input("buffers", partial(read_buffers, capacity=job.capacity))
    with step.progress(None) as progress:
        allocation = solve(buffers.problem, job.time_limit, progress)
    if allocation.addresses is not None:
        step.write_checked(buffers.placed_name, buffers.placed_bytes(allocation.addresses))
    step.write_json("allocation.json", allocation.document())
    for sentence in allocation.describe():
        step.log(sentence)
