"""Running a user's program on a user's tape."""

from os import PathLike

import numpy as np
from numpy.typing import ArrayLike

from tilewright.errors import TilewrightError
from tilewright.spatial.api import Source, load_program
from tilewright.spatial.program.model import Program
from tilewright.spatial.run.execute import check_runnable
from tilewright.spatial.run.execute import execute as execute_program
from tilewright.spatial.run.pieces import Words
from tilewright.spatial.run.tape import as_words, read_tape
from tilewright.urls.url import as_path

TapeSource = str | PathLike[str] | ArrayLike


def execute(source: Source, tape: TapeSource | None = None) -> Words:
    """The words that a serial or many-core program sends, as uint32. `.view("float32")` reads them as floats.

    `source` is the path of a program or its parsed JSON. `tape` is the path of a `.npy` file, or an array of
    float32 or of integers that fit 32 bits. A program that receives nothing needs none.
    """
    program = load_program(source)
    return execute_program(program, *load_tape(program, tape)).output


def load_tape(program: Program, tape: TapeSource | None) -> tuple[Words, str]:
    """A user's tape, once the program is known to run on it, and its name for messages."""
    if isinstance(tape, str | PathLike):
        words, name = read_tape(as_path(tape)), str(tape)
    elif tape is not None:
        try:
            values = np.asarray(tape)
        except ValueError:
            raise TilewrightError("tape: has rows of unequal length. Give one flat array.") from None
        words, name = as_words(values if values.size else np.empty(0, np.uint32), "tape"), "tape"
    elif program.input_words:
        raise TilewrightError(f"{program.name}: reads {program.input_words:,} words. Give it a tape.")
    else:
        words, name = np.empty(0, np.uint32), "tape"
    check_runnable(program, len(words), name)
    return words, name
