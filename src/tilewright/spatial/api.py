"""Reading, writing, scoring and placing programs of either format."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from tilewright.errors import TilewrightError
from tilewright.formats.text import read_json
from tilewright.spatial.cost.score import Score
from tilewright.spatial.parallel.score import ParallelScore
from tilewright.spatial.placement import RegionOrder
from tilewright.spatial.program.model import Program, SerialProgram
from tilewright.spatial.protocol import declared_format, format_of

Source = str | PathLike[str] | dict[str, Any]


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """A program is many small objects without cycles, so collecting garbage as it grows only costs time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@without_garbage_collection()
def load_program(source: Source) -> Program:
    """Parse and validate a program, given its file (compressed or not) or its parsed JSON."""
    document, name = source, "program"
    if isinstance(source, str | PathLike):
        document, name = read_json(Path(source)), str(Path(source))
    return declared_format(document).parse(document, name)


def require_serial(program: Program, name: str, remedy: str = "Give a serial one.") -> SerialProgram:
    if not isinstance(program, SerialProgram):
        raise TilewrightError(
            f"{name}: is a many-core program, and only serial ones can be optimized. {remedy}"
        )
    return program


def program_bytes(program: Program) -> bytes:
    """The uncompressed program file."""
    return format_of(program).serialize(program)


@without_garbage_collection()
def score_program(program: Program) -> Score | ParallelScore:
    return format_of(program).score(program)


def place_program(program: Program, profile: dict[str, Any] | None = None) -> RegionOrder:
    """Order the regions for least energy. Given its profile.json, a program need not be simulated again."""
    return format_of(program).place(program, profile)


def score(source: Source) -> Score | ParallelScore:
    """The exact energy and cycles of a serial or many-core program, given its path or its parsed JSON.

    The result has the fields of score.json as attributes, and `profile` has those of profile.json.
    An invalid program raises `TilewrightError` with the path of the offending node.
    """
    return score_program(load_program(source))
