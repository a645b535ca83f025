"""`tilewright.allocate`: one call for buffers and for the regions of a program."""

import os
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilewright.allocator.api import solve_file
from tilewright.allocator.formats.memories import Memories
from tilewright.allocator.formats.sources import Source, read_buffers
from tilewright.errors import TilewrightError
from tilewright.formats.text import read_text

if TYPE_CHECKING:
    from tilewright.allocator.result import Allocation
    from tilewright.spatial.optimize.place import RegionOrder

_PROGRAM_FORMAT = "sutro-serial-spatial"


def allocate(
    source: Source,
    capacity: int | str | None = None,
    time_limit: float = 20,
    *,
    memories: Memories | None = None,
) -> "Allocation | RegionOrder":
    """Give each buffer an address, or explain why they cannot all have one.

    `source` is the path of a tile dump or a buffer CSV, a parsed dump, or a list of rows with the CSV's
    column names. For a dump, `capacity` replaces the end of the last range; a CSV without one is packed
    as low as can be found. In its place, `memories` lists several, each a dict with a `name`, a `capacity`
    and perhaps a `cost` and `reserved` spans. `time_limit` is in seconds and covers search and explanation.
    Given a spatial program, it orders the regions for least energy. The result has the fields of
    allocation.json.
    """
    if is_program(source):
        return place_program(source, capacity, memories)
    file = read_buffers(source, capacity, memories)
    for warning in file.warnings:
        warnings.warn(warning, stacklevel=2)
    return solve_file(file, time_limit)


def is_program(source: Source) -> bool:
    if isinstance(source, str | os.PathLike) and os.path.isfile(source):  # noqa: PTH113 (never raises)
        return bool(re.search(rf'"format"\s*:\s*"{_PROGRAM_FORMAT}', read_text(Path(source))))
    return isinstance(source, Mapping) and str(source.get("format")).startswith(_PROGRAM_FORMAT)


def place_program(source: Any, capacity: object, memories: object) -> "RegionOrder":
    from tilewright.spatial.api import load_program
    from tilewright.spatial.optimize.place import place

    for name, value in (("capacity", capacity), ("memories", memories)):
        if value is not None:
            raise TilewrightError(f"{name}: a program's memory is the whole chip. Leave the {name} out.")
    return place(load_program(source))
