"""Keeping the time to compile or load a kernel off the clock."""

from typing import Any

from tilewright.allocator.solvers.quota import Clock
from tilewright.native.jit import Compiled


def call(kernel: Compiled[...], clock: Clock, *arguments: Any) -> int:
    with clock.paused():
        kernel.load(*arguments)
    return kernel(*arguments)
