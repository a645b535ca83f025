"""`tilewright.allocate`: one call for buffers and for the regions of a program."""

import os
import re
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilewright.allocator.formats.memories import Memories
from tilewright.allocator.formats.models.detection import model_format
from tilewright.allocator.formats.models.settings import Scratch, Shapes
from tilewright.allocator.formats.placed import is_placed_file
from tilewright.allocator.formats.sources import BufferFile, Source
from tilewright.errors import TilewrightError
from tilewright.files import check_output, write_bytes
from tilewright.formats.text import read_decoded
from tilewright.kinds.buffers.allocate import place, read
from tilewright.kinds.buffers.settings import BuffersJob
from tilewright.progress import Progress, no_progress
from tilewright.urls.url import as_path, is_file, real_path

if TYPE_CHECKING:
    from tilewright.allocator.allocation import Allocation
    from tilewright.spatial.placement import RegionOrder

_PROGRAM_FORMATS = ("sutro-serial-spatial", "tilewright-parallel-spatial")


def allocate(
    source: Source,
    capacity: int | str | None = None,
    time_limit: float = 20,
    *,
    memories: Memories | None = None,
    in_place: bool = False,
    shapes: Shapes | None = None,
    scratch: Scratch | None = None,
    fuse_qdq: bool = False,
    split: bool = False,
    max_extra_work: float | str | None = None,
    encoding: str | None = None,
    output: str | os.PathLike[str] | None = None,
) -> "Allocation | RegionOrder":
    """Give each buffer an address, or explain why they cannot all have one.

    `source` is the path of a tile dump or a buffer CSV, a parsed dump, or a list of rows with the CSV's
    column names. For a dump, `capacity` replaces the end of the last range; a CSV without one is packed
    as low as can be found. In its place, `memories` lists several, each a dict with a `name`, a `capacity`
    and perhaps a `cost` and `reserved` spans. `time_limit` is in seconds and covers search and explanation.
    Given a spatial program, it orders the regions for least energy. The result has the fields of
    allocation.json. `output` names a file for the placed input. Without a placement, an earlier plan there
    is removed and any other file is left alone; a warning says which. `encoding` is for a file that is
    neither Unicode nor Windows-1252.

    `source` may also be the path of a .tflite or ONNX model. Then `in_place` lets views and element-wise
    operators reuse an input's bytes, and `scratch` states the bytes that each kind of operator needs while it
    runs. For ONNX, `shapes` fixes dynamic tensors and symbols by name, and `fuse_qdq` plans a QDQ model
    for a runtime that runs its operators on integers. For .tflite, `split` runs the operators around the peak
    in strips, with at most `max_extra_work` more multiply-adds (0.15 or "15%", the default). Then `capacity`
    is for the whole arena, and the least extra work that fits it is spent.
    """
    settings = BuffersJob(
        capacity, time_limit, memories, in_place, shapes, scratch, encoding, fuse_qdq, split, max_extra_work
    )
    warn = partial(warnings.warn, stacklevel=4)
    answer, not_written = allocate_source(source, settings, None if output is None else as_path(output), warn)
    if not_written:
        warnings.warn(not_written, stacklevel=2)
    return answer


def allocate_source(
    source: Source,
    settings: BuffersJob,
    output: Path | None,
    warn: Callable[[str], None],
    progress: Progress = no_progress,
) -> tuple["Allocation | RegionOrder", str | None]:
    """The answer and, if there is no placement but `output` existed, what became of that file."""
    inputs = [as_path(source)] if isinstance(source, str | os.PathLike) else []
    check_output(
        output, *inputs, *(file for path in inputs for file in settings.companions("buffers", path).values())
    )
    if _is_program(source, settings.encoding):
        return _place_program(source, settings, output), None
    file = read(settings, source)
    _check_output_name(file, output)
    write = None if output is None else partial(write_bytes, output)
    allocation = place(file, settings.time_limit, write, warn, progress)
    if allocation.addresses is not None or output is None or not output.exists():
        return allocation, None
    if not is_placed_file(output, file.placed_name):
        return allocation, f"{output} was left as it is, since it is not a plan that Tilewright wrote."
    # A symbolic link stays, so that the next plan is written through it again.
    real_path(output).unlink()
    return allocation, f"{output} held an earlier plan, and was removed."


def _check_output_name(file: BufferFile, output: Path | None) -> None:
    """Refuse a name that promises a model for a table, or a table for a model."""
    suffix = Path(file.placed_name).suffix
    misleading = (".csv", ".json", ".onnx") if suffix == ".tflite" else (".tflite", ".onnx")
    if output and output.suffix.lower() in misleading:
        raise TilewrightError(f"{output}: the placed file has another format. End its name in {suffix}.")


def _is_program(source: Source, encoding: str | None) -> bool:
    if isinstance(source, str | os.PathLike) and is_file(as_path(source)):
        if as_path(source).suffix == ".ir":  # The reader of programs says why it is refused.
            return True
        pattern = rf'"format"\s*:\s*"({"|".join(_PROGRAM_FORMATS)})'
        return not model_format(source) and bool(
            re.search(pattern, read_decoded(as_path(source), encoding).text)
        )
    return isinstance(source, Mapping) and str(source.get("format")).startswith(_PROGRAM_FORMATS)


def _place_program(source: Any, settings: BuffersJob, output: Path | None) -> "RegionOrder":
    from tilewright.spatial.api import load_program, place_program, program_bytes

    for name, value in (("capacity", settings.capacity), ("memories", settings.memories)):
        if value is not None:
            raise TilewrightError(f"{name}: a program's memory is the whole chip. Leave the {name} out.")
    if given := settings.for_model().given:
        raise TilewrightError(f"{given[0]}: is for models, not for programs. Leave it out.")
    placement = place_program(load_program(source))
    if output:
        write_bytes(output, program_bytes(placement.program))
    return placement
