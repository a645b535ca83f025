"""How a buffers job reads its input, for its step and its report section alike."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from tilewright.allocator.formats.models.settings import parse_settings
from tilewright.allocator.formats.sources import BufferFile, read_buffers
from tilewright.kinds.buffers.settings import BuffersJob


def reader(settings: BuffersJob) -> Callable[[Path], BufferFile]:
    model = parse_settings(settings.in_place, settings.shapes, settings.scratch)
    return partial(read_buffers, capacity=settings.capacity, memories=settings.memories, settings=model)
