"""What the kernel asks of its caller: the type of the sums, and memory. Plans read this without LLVM."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tilewright.formats.units import MIB

LINE_BYTES = 64
LINE_WORDS = LINE_BYTES // 4
LEAST_WORKSPACE_BYTES = MIB
USEFUL_WORKSPACE_BYTES = 9 * MIB // 2  # More is no faster for int32 sums.


def useful_workspace_bytes(sums: np.dtype[Any], modulus: int | None = None) -> int:
    """The most that one lane can put to use. Any product can be done in `LEAST_WORKSPACE_BYTES`."""
    return USEFUL_WORKSPACE_BYTES if sums == np.int32 and modulus is None else 64 * MIB


def aligned_empty(count: int, dtype: DTypeLike = np.int32) -> NDArray[Any]:
    """A flat array that starts on a cache line, which NumPy's own do not."""
    size = count * np.dtype(dtype).itemsize
    memory = np.empty(size + LINE_BYTES, np.uint8)
    return memory[-memory.ctypes.data % LINE_BYTES :][:size].view(dtype)
