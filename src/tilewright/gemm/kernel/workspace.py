"""The memory that one lane of the kernel packs operands into. Plans read this without loading LLVM."""

import numpy as np
from numpy.typing import NDArray

from tilewright.formats.units import MIB

LINE_WORDS = 16
LEAST_WORKSPACE_BYTES = MIB
USEFUL_WORKSPACE_BYTES = 9 * MIB // 2  # More is no faster.


def aligned_empty(words: int) -> NDArray[np.int32]:
    """A flat array that starts on a cache line, which NumPy's own do not."""
    array = np.empty(words + LINE_WORDS, np.int32)
    return array[-array.ctypes.data // 4 % LINE_WORDS :][:words]
