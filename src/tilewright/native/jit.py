"""Numba compilation with a cache that is safe across edits and unlike nodes."""

import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from blake3 import blake3

from tilewright.native.cache import cache_directory
from tilewright.native.llvm import Target

Function = TypeVar("Function", bound=Callable[..., Any])


def jit(function: Function) -> Function:
    """`numba.njit` that releases the GIL. It may call only compiled functions from its own folder."""
    previous = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(_cache_for(Path(inspect.getfile(function)).parent))
    try:
        return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))
    finally:
        numba.config.CACHE_DIR = previous


@cache
def _cache_for(package: Path) -> Path:
    # Numba watches only the timestamp of a function's own file, so it misses an edited callee or constant.
    hasher = blake3(f"{numba.__version__} {Target.host()}".encode())
    for path in sorted(package.glob("*.py")):
        hasher.update(path.read_bytes())
    return cache_directory() / "numba" / hasher.hexdigest(16)
