"""Reads rectangles of a stored matrix, touching each chunk under them once."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import NDArray

from tilewright.arithmetic.elements import Elements, ElementType
from tilewright.gemm.kernel.workspace import aligned_empty
from tilewright.native.threads import Team
from tilewright.store.manifest import TensorManifest
from tilewright.store.tensors import Tensor

_Bytes = NDArray[np.uint8]


def chunks_under(matrix: TensorManifest, rows: range, columns: range) -> Sequence[int]:
    """The indices of the chunks that hold any part of a rectangle, rising."""
    chunk, element = matrix.chunk_bytes, matrix.dtype.itemsize
    pitch, width = element * matrix.shape[1], element * len(columns)
    first = rows.start * pitch + element * columns.start
    starts = range(first, first + len(rows) * pitch, pitch)
    if pitch - width < chunk:  # No chunk fits between two rows.
        return range(first // chunk, (starts[-1] + width - 1) // chunk + 1)
    return [index for start in starts for index in range(start // chunk, (start + width - 1) // chunk + 1)]


def shaped(memory: _Bytes, shape: tuple[int, ...], dtype: ElementType) -> Elements:
    """The start of a buffer as an array."""
    return memory[: prod(shape) * dtype.itemsize].view(dtype).reshape(shape)


def is_zero(panel: Elements) -> bool:
    """Most panels are decided by their first few words."""
    words = panel.view(np.uint32)
    return not (np.count_nonzero(words[0, :64]) or words.max())


class PanelReader:
    """Holds one panel of a matrix, and the last chunk read, with which the next panel often begins."""

    def __init__(self, tensor: Tensor, panel_bytes: int, team: Team, scratch: list[Elements]) -> None:
        """`scratch` has room for a chunk for each lane. It is used only during a `read`."""
        self.bytes_read = 0
        self._tensor = tensor
        self._team = team
        self._scratch = [words.view(np.uint8) for words in scratch]
        self._buffer = aligned_empty(panel_bytes, np.uint8)
        self._held: tuple[range, range] | None = None
        self._kept = np.empty(tensor.chunk_bytes, np.uint8)
        self._kept_index = -1

    def read(self, rows: range, columns: range) -> Elements:
        """The rectangle's values, valid until the next call."""
        panel = shaped(self._buffer, (len(rows), len(columns)), self._tensor.dtype)
        if self._held != (rows, columns):
            origin = panel.itemsize * (rows.start * self._tensor.shape[1] + columns.start)
            self._fill(panel.view(np.uint8), origin, chunks_under(self._tensor, rows, columns))
            self._held = rows, columns
        return panel

    def read_unless_zero(self, rows: range, columns: range) -> Elements | None:
        """None for a rectangle of zeros, which is not even read if its chunks hold nothing else."""
        if all(map(self._tensor.is_zero_chunk, chunks_under(self._tensor, rows, columns))):
            return None
        panel = self.read(rows, columns)
        return None if is_zero(panel) else panel

    def _fill(self, panel: _Bytes, origin: int, indices: Sequence[int]) -> None:
        tensor = self._tensor
        pitch = tensor.dtype.itemsize * tensor.shape[1]
        is_contiguous = panel.shape[1] == pitch or len(panel) == 1

        def fetch(lane: int, index: int) -> None:
            start, length = index * tensor.chunk_bytes - origin, tensor.chunk_length(index)
            if is_contiguous and start >= 0 and start + length <= panel.size:
                tensor.read_chunk(index, panel.reshape(-1).data[start:])
                return
            chunk = self._kept if index == indices[-1] else self._scratch[lane]
            tensor.read_chunk(index, chunk.data)
            _scatter(chunk[:length], start, panel, pitch)
            if chunk is self._kept:
                self._kept_index = index

        if indices[0] == self._kept_index:
            start, length = indices[0] * tensor.chunk_bytes - origin, tensor.chunk_length(indices[0])
            _scatter(self._kept[:length], start, panel, pitch)
            indices = indices[1:]
        self._team.run(fetch, indices)
        self.bytes_read += sum(map(tensor.chunk_length, indices))


@dataclass(frozen=True)
class Buffers:
    """Where a tiling's panels lie. `spare` is for those that it must rearrange."""

    left: PanelReader
    right: PanelReader
    spare: _Bytes


def _scatter(chunk: _Bytes, start: int, panel: _Bytes, pitch: int) -> None:
    """Copy a chunk's share of a panel. The chunk begins `start` bytes after the panel's first element."""
    height, width = panel.shape
    stop = start + len(chunk)
    whole_rows = range(max(0, -(-start // pitch)), min(height, (stop - width) // pitch + 1))
    if whole_rows:
        offset = whole_rows.start * pitch - start
        source: _Bytes = np.ndarray((len(whole_rows), width), np.uint8, chunk, offset, (pitch, 1))
        panel[whole_rows.start : whole_rows.stop] = source
    for row in {start // pitch, (stop - 1) // pitch}:
        low, high = max(start - row * pitch, 0), min(stop - row * pitch, width)
        if 0 <= row < height and row not in whole_rows and low < high:
            panel[row, low:high] = chunk[row * pitch + low - start : row * pitch + high - start]
