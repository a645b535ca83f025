"""The manifest stage of a buffers job."""

from tilewright.formats.units import GIB
from tilewright.kinds.buffers.settings import BuffersJob
from tilewright.kinds.manifest import file_entry, write_manifest
from tilewright.pipeline.step import JobStep

_MOST_MODEL_BYTES = 2 * GIB


def run(step: JobStep[BuffersJob]) -> None:
    write_manifest(step, {"buffers": file_entry(step, "buffers", _MOST_MODEL_BYTES)})
