"""Measuring a model in the real TFLite Micro interpreter, where that is installed."""

import faulthandler
import os
import re
import tempfile
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

from tilewright.allocator.formats.models.tflite.arena import ALIGNMENT, aligned
from tilewright.allocator.result import Measurement
from tilewright.errors import TilewrightError, VerificationError, install_command
from tilewright.formats.models.tflite import UNPLANNED, TfliteFile, parse_tflite
from tilewright.native.child import ChildDiedError, call_in_child

_INVOCATIONS = 3
_SECONDS = 60
# Pages that the interpreter does not touch cost nothing.
_ARENA_BYTES = (1 << 31) - 16


class _InterpreterRun(NamedTuple):
    """`outputs` and the `watched` tensors are those of each invocation, as far as the model ran."""

    head: int
    total: int
    outputs: list[list[bytes]]
    watched: list[list[bytes]]


def measure(original: bytes, planned: bytes, watched: Sequence[int]) -> Measurement | str:
    """The arena before and after, or why it was not measured. A plan that does harm is an error.

    The `watched` tensors are compared as well as the outputs, since later layers can hide a wrong value.
    """
    if not find_spec("tflite_micro"):
        return f"its interpreter is not installed ({install_command('tflite')})"

    def attempt(model: bytes, seconds: float) -> _InterpreterRun | str:
        try:
            return call_in_child(_run_interpreter, model, watched, seconds=seconds)
        except ChildDiedError as error:
            return f"its interpreter {error}"
        except TilewrightError as error:
            return str(error)

    if isinstance(before := attempt(original, _SECONDS), str):
        return before
    # A longer limit, so that a busy machine is not taken for a fault of the plan.
    after = before if planned == original else attempt(planned, 4 * _SECONDS)
    if isinstance(after, str):
        harm = f"the model runs without it, but with it {after}"
    elif after.total > before.total:
        harm = f"the arena grows from {before.total:,} to {after.total:,} bytes"
    elif after.outputs != before.outputs:
        harm = "the outputs change"
    elif after.watched != before.watched:
        harm = "the strips give other values"
    else:
        return Measurement(before.head, after.head, before.total, after.total, len(before.outputs))
    raise VerificationError(
        f"The plan failed its trial in TFLite Micro, so nothing was written: {harm}. Keep the original "
        "model, or try again without in_place or split, and with each kernel's scratch stated."
    )


def _run_interpreter(model: bytes, watched: Sequence[int]) -> _InterpreterRun:
    from tflite_micro import runtime

    with _captured_stderr() as text:
        try:
            interpreter = runtime.Interpreter.from_bytes(model, arena_size=_ARENA_BYTES)
        except RuntimeError as error:
            complaint = (text() or str(error)).splitlines()[0][:200].strip(" .")
            raise TilewrightError(f"its interpreter cannot load the model ({complaint})") from None
        interpreter.print_allocations()
        sizes = dict(re.findall(r"Arena allocation (\w+) (\d+) bytes", text()))
        total = _least_arena(model, int(sizes["total"]))
    interpreter = runtime.Interpreter.from_bytes(model, arena_size=total)
    file = parse_tflite(model)
    main = file.subgraphs[0]
    outputs = [
        [interpreter.get_output(index).tobytes() for index in range(len(main.outputs))]
        for _ in _invocations(interpreter, len(main.inputs))
    ]
    return _InterpreterRun(int(sizes["head"]), total, outputs, _values(file, watched) if watched else [])


def _values(file: TfliteFile, tensors: Sequence[int]) -> list[list[bytes]]:
    """Keeping all tensors takes the linear planner, which accepts no offsets."""
    from tflite_micro import runtime

    interpreter = runtime.Interpreter.from_bytes(
        file.with_plan([UNPLANNED] * len(file.tensors)),
        arena_size=_ARENA_BYTES,
        intrepreter_config=runtime.InterpreterConfig.kPreserveAllTensors,
    )
    return [
        [interpreter.GetTensor(index, 0)["tensor_data"].tobytes() for index in tensors]
        for _ in _invocations(interpreter, len(file.subgraphs[0].inputs))
    ]


def _least_arena(model: bytes, used: int) -> int:
    """The interpreter tells what it uses once it has loaded, but loading may take more."""
    low, step = aligned(used), ALIGNMENT
    if loads(model, low):
        return low
    while not loads(model, low + step) and low + 4 * step < _ARENA_BYTES:
        step *= 4
    sizes = range(low, low + step, ALIGNMENT)
    return low + ALIGNMENT * bisect_left(sizes, True, lo=1, key=partial(loads, model))


def loads(model: bytes, arena: int) -> bool:
    """In a process of its own, since the interpreter may crash when its arena runs out."""
    from tflite_micro import runtime

    if not (child := os.fork()):
        try:
            faulthandler.disable()
            runtime.Interpreter.from_bytes(model, arena_size=arena)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def _invocations(interpreter: Any, inputs: int) -> Iterator[None]:
    """Invokes the model on noise, and yields after each time that it has run."""
    import numpy as np

    random = np.random.default_rng(0)
    for turn in range(_INVOCATIONS):
        try:
            for index in range(inputs):
                details = interpreter.get_input_details(index)
                dtype = np.dtype(details["dtype"])
                # Wide integers tend to be indices or counts. Narrow ones shrink, to avoid saturation.
                narrow = dtype.kind in "iu" and dtype.itemsize <= 2
                top = np.iinfo(dtype).max >> 2 * turn if narrow else 2
                signed = dtype.kind == "f" or (narrow and dtype.kind == "i")
                noise = random.uniform(-top if signed else 0, top, details["shape"])
                interpreter.set_input((noise if dtype.kind == "f" else np.floor(noise)).astype(dtype), index)
            interpreter.invoke()
            yield
        except (RuntimeError, ValueError):
            return


@contextmanager
def _captured_stderr() -> Iterator[Callable[[], str]]:
    """Yields a function that returns what C code has written to standard error."""
    with tempfile.TemporaryFile() as file:
        stream = os.dup(2)
        os.dup2(file.fileno(), 2)
        try:
            yield lambda: os.pread(file.fileno(), 1 << 16, 0).decode(errors="replace").strip()
        finally:
            os.dup2(stream, 2)
