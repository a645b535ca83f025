"""Reading and scoring programs."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from tilewright.errors import TilewrightError
from tilewright.formats.text import read_json
from tilewright.spatial.cost.score import Score, score_program
from tilewright.spatial.optimize.place import place
from tilewright.spatial.parallel.files import chip_program_bytes, parse_chip_program
from tilewright.spatial.parallel.model import CHIP_FORMAT_FAMILY, AnyProgram, ChipProgram
from tilewright.spatial.parallel.place import place_on_chip
from tilewright.spatial.parallel.score import ChipScore, score_chip_program
from tilewright.spatial.placement import RegionOrder
from tilewright.spatial.program.model import Program
from tilewright.spatial.program.parse import parse_program
from tilewright.spatial.program.serialize import program_bytes as serial_bytes

__all__ = [
    "AnyProgram",
    "ChipProgram",
    "Program",
    "Score",
    "load_any_program",
    "load_program",
    "place_any_program",
    "program_bytes",
    "score",
    "score_any_program",
    "score_program",
]

NOT_SERIAL = "is a many-core program, and only serial ones can be optimized."

Source = str | PathLike[str] | dict[str, Any]


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """A program is many small objects and no cycles, so searching it for garbage as it grows is time lost."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@without_garbage_collection()
def load_any_program(source: Source) -> AnyProgram:
    """Parse and validate a serial or a many-core program: its file, compressed or not, or its parsed JSON."""
    document, name = (
        (read_json(Path(source)), str(Path(source)))
        if isinstance(source, str | PathLike)
        else (source, "program")
    )
    if isinstance(document, dict) and str(document.get("format")).startswith(CHIP_FORMAT_FAMILY):
        return parse_chip_program(document, name)
    return parse_program(document, name)


def load_program(source: Source) -> Program:
    """As `load_any_program`, for the optimizer."""
    program = load_any_program(source)
    if isinstance(program, ChipProgram):
        raise TilewrightError(f"{program.name}: {NOT_SERIAL} Give a serial one.")
    return program


def program_bytes(program: AnyProgram) -> bytes:
    """The uncompressed program file."""
    return chip_program_bytes(program) if isinstance(program, ChipProgram) else serial_bytes(program)


@without_garbage_collection()
def score_any_program(program: AnyProgram) -> Score | ChipScore:
    return score_chip_program(program) if isinstance(program, ChipProgram) else score_program(program)


def place_any_program(program: AnyProgram) -> RegionOrder:
    return place_on_chip(program) if isinstance(program, ChipProgram) else place(program)


def score(source: Source) -> Score | ChipScore:
    """The exact energy and cycles of a serial or many-core program, given its path or its parsed JSON.

    The result has the fields of score.json as attributes, and `profile` has those of profile.json.
    An invalid program raises `TilewrightError` with the path of the offending node.
    """
    return score_any_program(load_any_program(source))
