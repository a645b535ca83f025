"""The one interface to serial and many-core programs: reading, writing, scoring and placing them."""

import gc
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from tilewright.errors import TilewrightError
from tilewright.formats.text import parse_json, read_text
from tilewright.spatial.cost.score import Score, score_serial
from tilewright.spatial.machine import Integers
from tilewright.spatial.optimize.place import place
from tilewright.spatial.parallel.files import parallel_bytes, parse_parallel
from tilewright.spatial.parallel.model import PARALLEL_FORMAT_FAMILY, REJECT, ParallelProgram
from tilewright.spatial.parallel.place import place_parallel
from tilewright.spatial.parallel.ports import tape_positions
from tilewright.spatial.parallel.score import ParallelScore, score_parallel
from tilewright.spatial.parallel.timing import time_program, why_unknown
from tilewright.spatial.placement import RegionOrder
from tilewright.spatial.program.model import Program, SerialProgram
from tilewright.spatial.program.parse import parse_serial
from tilewright.spatial.program.serialize import serial_bytes
from tilewright.urls.url import as_path

Source = str | PathLike[str] | dict[str, Any]
P = TypeVar("P")

# Only comments and the addresses of its inputs come before the first instruction of an `.ir` file.
_IR_START = re.compile(r"(?:[\s\d,;]|#.*+)*+(?:set|copy|add|sub|mul|div|cmp|x?or|and|recv|send)[ \t]+\d")


class SerialForm(NamedTuple):
    """An equivalent serial program, and the tape positions of its words if it moves them out of order."""

    program: SerialProgram
    input_positions: Integers | None = None
    output_positions: Integers | None = None


@dataclass(frozen=True)
class ProgramFormat(Generic[P]):
    """The operations on the programs of one format."""

    parse: Callable[[Any, str], P]
    serialize: Callable[[P], bytes]
    score: Callable[[P], Score | ParallelScore]
    place: Callable[[P, dict[str, Any] | None], RegionOrder]
    serial_form: Callable[[P], SerialForm]


def _one_core_at_a_time(program: ParallelProgram) -> SerialForm:
    if program.contention == REJECT and (reason := why_unknown(program, time_program(program))):
        raise TilewrightError(f"{program.name}: {reason}")
    return SerialForm(program.serial, *(tape_positions(program.body, way) for way in ("input", "output")))


_FORMATS: dict[type, ProgramFormat[Any]] = {
    SerialProgram: ProgramFormat(
        parse_serial, serial_bytes, score_serial, lambda program, _: place(program), SerialForm
    ),
    ParallelProgram: ProgramFormat(
        parse_parallel, parallel_bytes, score_parallel, place_parallel, _one_core_at_a_time
    ),
}


def _format_of(program: Program) -> ProgramFormat[Program]:
    return _FORMATS[type(program)]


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
        document, name = _read_document(as_path(source)), str(as_path(source))
    # A document that names neither format goes to the serial parser, which says what is wrong with it.
    declared = str(document.get("format")) if isinstance(document, dict) else ""
    program_type = ParallelProgram if declared.startswith(PARALLEL_FORMAT_FAMILY) else SerialProgram
    program: Program = _FORMATS[program_type].parse(document, name)
    return program


def _read_document(path: Path) -> Any:
    text = read_text(path)
    if _IR_START.match(text) or (".ir" in path.suffixes and not text.lstrip().startswith("{")):
        raise TilewrightError(
            f"{path}: is a program in the challenge's .ir format, a listing of plain instructions that "
            "Tilewright does not read. Give a spatial program in JSON, such as `program.spatial.json`."
        )
    return parse_json(text, str(path))


def require_serial(program: Program, name: str, remedy: str = "Give a serial one.") -> SerialProgram:
    if not isinstance(program, SerialProgram):
        raise TilewrightError(
            f"{name}: is a many-core program, and only serial ones can be optimized. {remedy}"
        )
    return program


def program_bytes(program: Program) -> bytes:
    """The uncompressed program file."""
    return _format_of(program).serialize(program)


@without_garbage_collection()
def score_program(program: Program) -> Score | ParallelScore:
    return _format_of(program).score(program)


def place_program(program: Program, profile: dict[str, Any] | None = None) -> RegionOrder:
    """Order the regions for least energy. Given its profile.json, a program need not be simulated again."""
    return _format_of(program).place(program, profile)


def serial_form(program: Program) -> SerialForm:
    return _format_of(program).serial_form(program)


def score(source: Source) -> Score | ParallelScore:
    """The exact energy and cycles of a serial or many-core program, given its path or its parsed JSON.

    The result has the fields of score.json as attributes, and `profile` has those of profile.json.
    An invalid program raises `TilewrightError` with the path of the offending node.
    """
    return score_program(load_program(source))
