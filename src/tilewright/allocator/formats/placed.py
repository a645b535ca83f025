"""Recognising a placed file that Tilewright wrote."""

from pathlib import Path

from tilewright.allocator.formats.models.detection import model_format
from tilewright.allocator.formats.sources import read_buffers
from tilewright.errors import TilewrightError
from tilewright.formats.compression import read_input
from tilewright.formats.units import GIB


def is_placed_file(path: Path, placed_name: str) -> bool:
    """Whether it has the format of `placed_name`, and the very bytes that we write for its placement."""
    try:
        if model := model_format(path):
            from tilewright.formats.models.tflite import has_added_plan

            return placed_name == f"placed.{model}" and has_added_plan(read_input(path, 2 * GIB))
        file = read_buffers(path)
        spans = file.recorded_spans()
        if file.placed_name != placed_name or not spans or not all(spans):
            return False
        return file.placed_bytes([min(each)[0] for each in spans]) == read_input(path, 2 * GIB)
    except (TilewrightError, OSError):
        return False
