"""Running a program on a tape, bit for bit."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from tilewright.errors import TilewrightError
from tilewright.progress import Progress, no_progress
from tilewright.spatial.api import SerialForm, serial_form
from tilewright.spatial.program.model import Program, SerialProgram
from tilewright.spatial.program.parse import MAX_LOOP_DEPTH
from tilewright.spatial.run import bytecode
from tilewright.spatial.run.compiler import CompiledKernels
from tilewright.spatial.run.interpreter import load_interpreter
from tilewright.spatial.run.pieces import WordReader, Words
from tilewright.spatial.run.tape import MAX_TAPE_WORDS, as_words

MAX_EXECUTED_INSTRUCTIONS = 10**13


@dataclass(frozen=True)
class Execution:
    """The words sent, and each region's words at the end. A word that was never written shows as 0."""

    output: Words
    regions: dict[str, Words]


def execute(
    program: Program,
    tape: Words,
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
    check_runnable(program, len(tape), name)
    form = serial_form(program)
    memory = np.zeros(program.words, np.uint32)
    sent = WordReader(_run_reordered(form, memory, [tape], progress, hot_executions))
    # Asking for a word too many runs the program to its end.
    output = sent.take(program.output_words + 1)
    positions, regions = form.program.positions(), form.program.regions
    return Execution(output, {key: memory[positions[key] :][:words] for key, words in regions})


def stream(program: Program, tape: Iterable[Words], progress: Progress = no_progress) -> Iterator[Words]:
    """As `execute`, for a whole tape that comes in pieces. Each piece of output lasts until the next."""
    check_runnable(program, program.input_words, "tape")
    form = serial_form(program)
    memory = np.zeros(program.words, np.uint32)
    return _run_reordered(form, memory, tape, progress, bytecode.HOT_EXECUTIONS)


def _run_reordered(
    form: SerialForm, memory: Words, tape: Iterable[Words], progress: Progress, hot_executions: int
) -> Iterator[Words]:
    """A tape whose words the serial form moves out of order is held whole in memory."""
    program, received, sent = form
    if received is not None:
        tape = [WordReader(tape).take(len(received))[received]]
    pieces = _run(program, memory, tape, progress, hot_executions)
    if sent is None:
        return pieces
    output = np.empty(len(sent), np.uint32)
    output[sent] = WordReader(pieces).take(len(sent) + 1)
    return iter([output])


def _run(
    program: SerialProgram, memory: Words, tape: Iterable[Words], progress: Progress, hot_executions: int
) -> Iterator[Words]:
    code = bytecode.assemble(program, hot_executions)
    kernels = CompiledKernels(code.kernels, program.arithmetic)
    interpret = load_interpreter(program.arithmetic)
    table = np.array(code.table, np.int64)
    state = np.zeros(bytecode.COUNTERS + MAX_LOOP_DEPTH + 1, np.int64)
    # A slice ends at the first loop's end past its length, so after one more kernel or the text at most.
    reach = 2 * bytecode.SLICE_INSTRUCTIONS + program.work.nodes
    reader, unread = WordReader(tape), program.input_words
    window = np.empty(min(reach + reach // 2, unread), np.uint32)
    output = np.empty(min(reach, program.output_words), np.uint32)
    state[bytecode.RECEIVED] = len(window)
    arrays = [array.ctypes.data for array in (state, memory, window, output)]
    # Coming back to Python between slices also lets Ctrl-C through.
    while table[state[bytecode.NEXT_RECORD]] != bytecode.HALT:
        if unread and (kept := len(window) - int(state[bytecode.RECEIVED])) < reach:
            window[:kept] = window[len(window) - kept :]
            unread -= len(reader.fill(window[kept:]))
            state[bytecode.RECEIVED] = 0
        state[bytecode.SENT] = 0
        pause = int(state[bytecode.EXECUTED]) + bytecode.SLICE_INSTRUCTIONS
        interpret(table.ctypes.data, kernels.addresses, *arrays, pause)
        progress(int(state[bytecode.EXECUTED]), program.instruction_count)
        yield output[: state[bytecode.SENT]]


def check_runnable(program: Program, tape_words: int, name: str) -> None:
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
