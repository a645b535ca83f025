"""Reading and placing a tile dump, a buffer CSV or a model. Jobs, the command and Python all come here."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from tilewright.allocator.allocation import Allocation
from tilewright.allocator.api import solve_file
from tilewright.allocator.formats.sources import BufferFile, Source, read_buffers
from tilewright.kinds.buffers.settings import BuffersJob
from tilewright.progress import Progress

if TYPE_CHECKING:
    from tilewright.pipeline.step import JobStep


def read(settings: BuffersJob, source: Source) -> BufferFile:
    return read_buffers(source, settings.capacity, settings.memories, settings.for_model(), settings.encoding)


def place(
    file: BufferFile,
    time_limit: float,
    write: Callable[[bytes], None] | None,
    warn: Callable[[str], None],
    progress: Progress,
) -> Allocation:
    """Solve, and give the placed file to `write` if there is a placement."""
    for warning in file.warnings:
        warn(warning)
    solved, allocation = solve_file(file, time_limit, progress)
    if write and allocation.addresses is not None:
        write(solved.placed_bytes(allocation.addresses, allocation.memories))
    return allocation


def run(step: "JobStep[BuffersJob]") -> None:
    file = step.read_input("buffers", partial(read, step.settings))
    write = partial(step.write, file.placed_name)
    with step.progress(None) as progress:
        allocation = place(
            file, step.settings.time_limit, write, lambda warning: step.log(f"Warning: {warning}"), progress
        )
    step.write_json("allocation.json", allocation.document())
    step.metrics |= allocation.measurement()
    for sentence in allocation.describe():
        step.log(sentence)
