"""Reads a tape that comes in pieces, so that it need not be in memory at once."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint32]


class WordReader:
    """Reads any number of words at a time from a sequence of arrays."""

    def __init__(self, pieces: Iterable[Words]) -> None:
        self._pieces = iter(pieces)
        self._piece: Words = np.empty(0, np.uint32)

    def fill(self, portion: Words) -> Words:
        """Put the next words into `portion`, and give the part of it for which there were any."""
        filled = 0
        while filled < len(portion):
            if not len(self._piece):
                if (piece := next(self._pieces, None)) is None:
                    break
                self._piece = piece
            taken, self._piece = np.split(self._piece, [len(portion) - filled])
            portion[filled : filled + len(taken)] = taken
            filled += len(taken)
        return portion[:filled]

    def take(self, count: int) -> Words:
        return self.fill(np.empty(count, np.uint32))
