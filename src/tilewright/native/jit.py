"""Python functions compiled by Numba and kept as plain object code, so that only compiling imports Numba."""

import ctypes
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from time import monotonic
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np
from blake3 import blake3

from tilewright.native.llvm import Target, load_or_compile

Parameters = ParamSpec("Parameters")
Function = TypeVar("Function", bound=Callable[..., Any])

_ENTRY = "entry"
_SECONDS_BETWEEN_LINES = 5.0
_inner_functions: list[Callable[..., Any]] = []


def jit_inner(function: Function) -> Function:
    """Let `Compiled` functions of the same folder call this one."""
    _inner_functions.append(function)
    return function


class Compiled(Generic[Parameters]):
    """A decorator for a function that runs as machine code, without the GIL.

    It takes integers, contiguous arrays and named tuples of those, and returns an integer. It cannot make
    arrays of its own, and may call only `jit_inner` functions.
    """

    def __init__(self, function: Callable[Parameters, int]) -> None:
        self._function = function
        self._entries: dict[object, Callable[..., int]] = {}

    def __call__(self, *arguments: Parameters.args, **_: Parameters.kwargs) -> int:
        words = np.fromiter(_words(arguments), np.int64)
        result, exception = ctypes.c_int64(), ctypes.c_void_p()
        if self.load(*arguments)(ctypes.byref(result), ctypes.byref(exception), words.ctypes.data):
            raise RuntimeError(f"{self._function.__name__} raised an exception in compiled code")
        return result.value

    def load(self, *arguments: Any) -> Callable[..., int]:
        """The code for arguments of these types, from the cache if it is there."""
        types = _types(arguments)
        if types not in self._entries:
            pointer = ctypes.c_void_p
            recipe = f"{types} {Target.host()} {_sources(self._function)}"
            library = load_or_compile(recipe, partial(self._compile, arguments))
            self._entries[types] = library.function(_ENTRY, ctypes.c_int32, pointer, pointer, pointer)
        return self._entries[types]

    def _compile(self, arguments: tuple[Any, ...]) -> bytes:
        with _announced(self._function.__name__.strip("_").replace("_", " ")):
            from tilewright.native.jit_compiler import compile_function

            return compile_function(self._function, arguments, _inner_functions, _ENTRY)


def _words(value: Any) -> Iterator[int]:
    """Arguments as `jit_compiler` reads them: an array is its address and its shape."""
    if isinstance(value, tuple):
        for member in value:
            yield from _words(member)
    elif isinstance(value, np.ndarray):
        if not value.flags.c_contiguous:
            raise ValueError("compiled code takes only contiguous arrays")
        yield from (value.ctypes.data, *value.shape)
    else:
        yield value


def _types(value: Any) -> object:
    if isinstance(value, tuple):
        return tuple(map(_types, value))
    return (value.dtype, value.ndim) if isinstance(value, np.ndarray) else int


def _sources(function: Callable[..., Any]) -> str:
    """A digest of all that can shape the function's code: its folder, this module's, and Numba's version."""
    hasher = blake3(f"{function.__module__}.{function.__qualname__}".encode())
    paths = [*Path(inspect.getfile(function)).parent.glob("*.py"), *Path(__file__).parent.glob("jit*.py")]
    if (numba := find_spec("numba")) and numba.origin:
        paths += Path(numba.origin).parent.glob("_version.py")
    for path in sorted(paths, key=lambda path: path.name):
        hasher.update(path.read_bytes())
    return hasher.hexdigest()


@contextmanager
def _announced(name: str) -> Iterator[None]:
    """Say on standard error why nothing seems to happen, and for how long."""
    done, started = threading.Event(), monotonic()

    def say(line: str) -> None:
        with suppress(OSError, ValueError):
            print(line, file=sys.stderr, flush=True)

    def keep_saying() -> None:
        while not done.wait(_SECONDS_BETWEEN_LINES):
            say(f"Still compiling, after {monotonic() - started:.0f} s.")

    say(f"Compiling '{name}' for this machine. That takes some seconds, and the result is cached.")
    threading.Thread(target=keep_saying, daemon=True).start()
    try:
        yield
    finally:
        done.set()
