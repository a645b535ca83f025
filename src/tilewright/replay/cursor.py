"""Replay's own way from a row and column to stored bytes."""

import numpy as np
from numpy.typing import NDArray

from tilewright.store.tensors import Tensor


class Cursor:
    """Walks through a stored matrix, with the one chunk that it stands on in memory."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor
        self._buffer = np.empty(min(tensor.chunk_bytes, tensor.byte_length), np.uint8).data
        self._chunk = self._buffer[:0]
        self._chunk_start = 0

    def load(self, target: NDArray[np.int32], top: int, first_column: int) -> None:
        """Fill a contiguous matrix with the values from (top, first_column) on."""
        columns = self._tensor.shape[1]
        flat = target.data.cast("B")
        run = len(flat) if target.shape[1] == columns else 4 * target.shape[1]
        position = 4 * (top * columns + first_column)
        for start in range(0, len(flat), run):
            self._copy(position, flat[start : start + run])
            position += 4 * columns

    def _copy(self, position: int, target: memoryview) -> None:
        while target:
            if not 0 <= position - self._chunk_start < len(self._chunk):
                index = position // self._tensor.chunk_bytes
                self._chunk = self._tensor.read_chunk(index, self._buffer)
                self._chunk_start = index * self._tensor.chunk_bytes
            part = self._chunk[position - self._chunk_start :][: len(target)]
            target[: len(part)] = part
            target = target[len(part) :]
            position += len(part)
