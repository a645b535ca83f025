"""Compiling, and keeping the time it takes off the clock."""

from collections.abc import Callable
from typing import Any, cast

import numba

from tilewright.allocator.solvers.budget import Clock
from tilewright.native.jit import Function


def jit_inner(function: Function) -> Function:
    """For a function that only compiled code calls, and that is cached as part of its caller.

    Leaving out the entry from Python saves a third of the time to compile.
    """
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    return cast(Function, numba.njit(**options)(function))


def call(kernel: Callable[..., Any], clock: Clock, *arguments: Any) -> Any:
    """Run a `jit` function. The clock stands still while it is first compiled or loaded."""
    dispatcher: Any = kernel
    if not dispatcher.signatures:
        with clock.paused():
            dispatcher.compile(tuple(map(numba.typeof, arguments)))
    return kernel(*arguments)
