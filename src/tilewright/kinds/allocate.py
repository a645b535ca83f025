"""`tilewright.allocate`: one call for buffers and for the regions of a program."""

import os
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilewright.allocator.api import solve_file
from tilewright.allocator.formats.memories import Memories
from tilewright.allocator.formats.models.detection import model_format
from tilewright.allocator.formats.models.settings import ModelSettings, Scratch, Shapes, parse_settings
from tilewright.allocator.formats.sources import BufferFile, Source, read_buffers
from tilewright.errors import TilewrightError
from tilewright.files import check_output, write_bytes
from tilewright.formats.text import read_text

if TYPE_CHECKING:
    from tilewright.allocator.result import Allocation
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
    output: str | os.PathLike[str] | None = None,
) -> "Allocation | RegionOrder":
    """Give each buffer an address, or explain why they cannot all have one.

    `source` is the path of a tile dump or a buffer CSV, a parsed dump, or a list of rows with the CSV's
    column names. For a dump, `capacity` replaces the end of the last range; a CSV without one is packed
    as low as can be found. In its place, `memories` lists several, each a dict with a `name`, a `capacity`
    and perhaps a `cost` and `reserved` spans. `time_limit` is in seconds and covers search and explanation.
    Given a spatial program, it orders the regions for least energy. The result has the fields of
    allocation.json. `output` names a file for the placed input; without a placement, it is removed.

    `source` may also be the path of a .tflite or ONNX model. Then `in_place` lets views and element-wise
    operators reuse an input's bytes, `shapes` fixes ONNX's dynamic tensors by name, and `scratch` states
    the bytes that each kind of operator needs while it runs.
    """
    settings = parse_settings(in_place, shapes, scratch)
    target = None if output is None else Path(output)
    check_output(target, Path(source) if isinstance(source, str | os.PathLike) else None)
    if is_program(source):
        from tilewright.spatial.api import program_bytes

        placement = place_program(source, capacity, memories, settings)
        if target:
            write_bytes(target, program_bytes(placement.program))
        return placement
    file = read_buffers(source, capacity, memories, settings)
    check_placed_name(file, target)
    for warning in file.warnings:
        warnings.warn(warning, stacklevel=2)
    allocation = solve_file(file, time_limit)
    if target and allocation.addresses is not None:
        write_bytes(target, file.placed_bytes(allocation.addresses, allocation.memories))
    elif target:
        target.unlink(missing_ok=True)
    return allocation


def check_placed_name(file: BufferFile, output: Path | None) -> None:
    """Refuse a name that promises a model for a table, or a table for a model."""
    suffix = Path(file.placed_name).suffix
    misleading = (".csv", ".json", ".onnx") if suffix == ".tflite" else (".tflite", ".onnx")
    if output and output.suffix.lower() in misleading:
        raise TilewrightError(f"{output}: the placed file has another format. End its name in {suffix}.")


def is_program(source: Source) -> bool:
    if isinstance(source, str | os.PathLike) and os.path.isfile(source):  # noqa: PTH113 (never raises)
        pattern = rf'"format"\s*:\s*"({"|".join(_PROGRAM_FORMATS)})'
        return not model_format(source) and bool(re.search(pattern, read_text(Path(source))))
    return isinstance(source, Mapping) and str(source.get("format")).startswith(_PROGRAM_FORMATS)


def place_program(source: Any, capacity: object, memories: object, settings: ModelSettings) -> "RegionOrder":
    from tilewright.spatial.api import load_any_program, place_any_program

    for name, value in (("capacity", capacity), ("memories", memories)):
        if value is not None:
            raise TilewrightError(f"{name}: a program's memory is the whole chip. Leave the {name} out.")
    if settings.given:
        raise TilewrightError(f"{settings.given[0]}: is for models, not for programs. Leave it out.")
    return place_any_program(load_any_program(source))
