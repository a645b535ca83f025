"""Running a program on a tape, bit for bit."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.progress import Progress, no_progress
from tilewright.spatial.program.model import Program
from tilewright.spatial.program.parse import MAX_LOOP_DEPTH
from tilewright.spatial.run import bytecode
from tilewright.spatial.run.compiler import CompiledKernels
from tilewright.spatial.run.interpreter import load_interpreter
from tilewright.spatial.run.tape import MAX_TAPE_WORDS, as_words

MAX_EXECUTED_INSTRUCTIONS = 10**13


@dataclass(frozen=True)
class Execution:
    """The words sent, and each region's words at the end. A word that was never written shows as 0."""

    output: NDArray[np.uint32]
    regions: dict[str, NDArray[np.uint32]]


def execute(
    program: Program,
    tape: NDArray[np.uint32],
    name: str = "tape",
    *,
    progress: Progress = no_progress,
    hot_executions: int = bytecode.HOT_EXECUTIONS,
) -> Execution:
    """Run `program` on the whole of `tape`, which is called `name` in messages.

    Every NaN that arithmetic makes is 0x7FC00000, so results are the same on every host. `progress` counts
    instructions. `hot_executions` moves the line between interpreted and compiled code, never the result.
    """
    tape = as_words(tape, name)
    _check_runnable(program, len(tape), name)
    code = bytecode.assemble(program, hot_executions)
    kernels = CompiledKernels(code.kernels, program.arithmetic)
    interpret = load_interpreter(program.arithmetic)
    table = np.array(code.table, np.int64)
    state = np.zeros(bytecode.COUNTERS + MAX_LOOP_DEPTH + 1, np.int64)
    memory, output = np.zeros(program.words, np.uint32), np.empty(program.output_words, np.uint32)
    arrays = [array.ctypes.data for array in (state, memory, tape, output)]
    # Coming back to Python between slices lets Ctrl-C through.
    while table[state[bytecode.NEXT_RECORD]] != bytecode.HALT:
        pause = int(state[bytecode.EXECUTED]) + bytecode.SLICE_INSTRUCTIONS
        interpret(table.ctypes.data, kernels.addresses, *arrays, pause)
        progress(int(state[bytecode.EXECUTED]), program.instruction_count)
    positions = program.positions()
    return Execution(output, {key: memory[positions[key] :][:words] for key, words in program.regions})


def _check_runnable(program: Program, tape_words: int, name: str) -> None:
    if tape_words != program.input_words:
        fault = "short" if tape_words < program.input_words else "long"
        raise TilewrightError(
            f"{name}: is too {fault}. It holds {tape_words:,} words, and {program.name} receives "
            f"{program.input_words:,}. Build the tape for this program."
        )
    for count, what, limit in (
        (program.instruction_count, "instructions", MAX_EXECUTED_INSTRUCTIONS),
        (program.output_words, "words of output", MAX_TAPE_WORDS),
    ):
        if count > limit:
            raise TilewrightError(
                f"{program.name}: runs to {count:,} {what}, and the limit for execution is {limit:,}. "
                "Score it instead, or shorten its loops."
            )
