"""Calling a kernel, without counting its compilation or loading against the time limit."""

from typing import Any

from tilewright.allocator.solvers.limits import Clock
from tilewright.native.jit import Compiled


def call(kernel: Compiled[...], clock: Clock, *arguments: Any) -> int:
    with clock.paused():
        kernel.load(*arguments)
    return kernel(*arguments)
