"""The one interface to serial and many-core programs. Code outside their two folders goes through it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from tilewright.errors import TilewrightError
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

P = TypeVar("P")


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


def format_of(program: Program) -> ProgramFormat[Program]:
    return _FORMATS[type(program)]


def declared_format(document: Any) -> ProgramFormat[Program]:
    """A document that names neither format goes to the serial parser, which says what is wrong with it."""
    is_parallel = isinstance(document, dict) and str(document.get("format")).startswith(
        PARALLEL_FORMAT_FAMILY
    )
    return _FORMATS[ParallelProgram if is_parallel else SerialProgram]
