"""Reading and scoring programs."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from tilewright.formats.text import read_json
from tilewright.spatial.cost.score import Score, score_program
from tilewright.spatial.program.model import Program
from tilewright.spatial.program.parse import parse_program
from tilewright.spatial.program.serialize import program_bytes

__all__ = ["Program", "Score", "load_program", "program_bytes", "score", "score_program"]

Source = str | PathLike[str] | dict[str, Any]


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """A program is many small objects and no cycles, so searching it for garbage as it grows is time lost."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_without_garbage_collection()
def load_program(source: Source) -> Program:
    """Parse and validate a program file, compressed or not, or its parsed JSON."""
    if isinstance(source, str | PathLike):
        return parse_program(read_json(Path(source)), str(Path(source)))
    return parse_program(source, "program")


def score(source: Source) -> Score:
    """The exact energy and cycles of a spatial program, given its path or its parsed JSON.

    The result has the fields of score.json as attributes, and `profile` has those of profile.json.
    An invalid program raises `TilewrightError` with the path of the offending node.
    """
    return score_program(load_program(source))
