"""Loads each generated kernel for the best vector unit on which it passes its self-test."""

import ctypes
import threading
import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tilewright.errors import TilewrightError
from tilewright.gemm.kernel.operands import Matrix
from tilewright.native.emit import Function, module_text
from tilewright.native.llvm import Runner, SelfTestError, Target, load_cached
from tilewright.native.vectors import VectorUnit, units_of

# A compiled kernel. It takes integers, and arrays and bytes for their addresses.
Call = Callable[..., None]


@dataclass(frozen=True, eq=False)
class Kernel:
    """`generate(unit, *options)` gives None if the unit lacks an instruction. `passes` is the self-test."""

    generate: Callable[..., Function | None]
    passes: Callable[..., bool]


class Kernels:
    """The kernels of one process, each loaded when it is first needed."""

    def __init__(self, units: Sequence[VectorUnit]) -> None:
        self.units = units
        self._calls: dict[Hashable, Call | None] = {}
        self._lock = threading.Lock()

    def find(self, kernel: Kernel, *options: Hashable) -> Call | None:
        """The compiled kernel, or None if no unit can run it."""
        if (kernel, options) not in self._calls:
            with self._lock:
                if (kernel, options) not in self._calls:
                    self._calls[kernel, options] = self._first_that_passes(kernel, options)
        return self._calls[kernel, options]

    def get(self, kernel: Kernel, *options: Hashable) -> Call:
        if call := self.find(kernel, *options):
            return call
        raise TilewrightError(
            "Generated code fails its self-test on this machine, even in its plainest form, so no product "
            "was computed. Install llvmlite again, or try another machine."
        )

    def load(self, code: Function, unit: VectorUnit, passes: Callable[[Call], bool]) -> Call:
        library = load_cached(module_text([code]), unit.target, lambda run: passes(on_copies(run, code.name)))
        function = library.function(code.name, None, *[ctypes.c_void_p] * len(code.parameters))
        return by_address(function)

    def _first_that_passes(self, kernel: Kernel, options: tuple[Hashable, ...]) -> Call | None:
        for index, unit in enumerate(self.units):
            if code := kernel.generate(unit, *options):
                try:
                    return self.load(code, unit, lambda call: kernel.passes(call, *options))
                except SelfTestError as error:
                    message = f"The {unit.name} kernel {code.name} failed its self-test: {error}."
                    warnings.warn(f"{message} Slower code takes its place.", RuntimeWarning, stacklevel=1)
            elif index == 0:
                break
        return None


@cache
def host_kernels() -> Kernels:
    return Kernels(units_of(Target.host()))


def by_address(function: Callable[..., Any]) -> Call:
    """Passes arrays as addresses. `array.ctypes.data` is slow, so they are read from NumPy's C struct."""
    array, pointer_at, header = np.ndarray, ctypes.c_void_p.from_address, object.__basicsize__
    return lambda *given: function(
        *[pointer_at(id(a) + header) if isinstance(a, array) else a for a in given]
    )


def on_copies(run: Runner, name: str) -> Call:
    """A call for code that runs in another process. No array may have negative strides."""

    def call(*arguments: Any) -> None:
        copies = [_copy(argument) for argument in arguments]
        run(name, copies)
        for argument, copy in zip(arguments, copies, strict=True):
            if isinstance(argument, np.ndarray) and argument.flags.writeable and isinstance(copy, bytearray):
                argument[...] = np.ndarray(argument.shape, argument.dtype, copy, strides=argument.strides)

    return call


def _copy(argument: Matrix | bytes | int) -> bytearray | int:
    if isinstance(argument, np.ndarray):
        start, end = byte_bounds(argument)
        return bytearray(ctypes.string_at(start, end - start))
    return bytearray(argument) if isinstance(argument, bytes) else argument


def scattered(shape: tuple[int, ...], least: int, greatest: int, dtype: Any) -> Matrix:
    """Pseudo-random values for self-tests, from a range of at most 64 bits. Both ends are included."""
    count = int(np.prod(shape))
    values = [
        least + pow(0x9E3779B97F4A7C15, index + 2, 2**89 - 1) % (greatest - least + 1)
        for index in range(count)
    ]
    values[0], values[-1] = least, greatest
    return np.array(values, dtype).reshape(shape)
