"""Flat arrays in which any element can be looked up, within a budget whatever their size."""

import mmap
import tempfile
from collections.abc import Callable, Iterable
from itertools import pairwise
from pathlib import Path

import numpy as np

from tilewright.arithmetic.elements import I64, Elements, ElementType
from tilewright.formats.matrices.sorting import group_starts
from tilewright.formats.npy import gather, raw_pieces
from tilewright.formats.units import MIB

_WINDOW_BYTES = MIB


class Lookup:
    """In memory, or given a `scratch` folder in a mapped file, of which a thread holds a window at a time."""

    def __init__(
        self, pieces: Iterable[Elements], length: int, dtype: ElementType, scratch: Path | None
    ) -> None:
        self._window, self._map = max(1, _WINDOW_BYTES // dtype.itemsize), None
        if scratch is None or not length:
            self.array = gather((length,), pieces, dtype)
            return
        with tempfile.TemporaryFile(dir=scratch) as file:
            file.writelines(raw_pieces(dtype, pieces))
            file.flush()
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.array = np.frombuffer(self._map, dtype)
        self._firsts = self.take(np.arange(0, length, self._window))

    def take(self, indices: Elements) -> Elements:
        if self._map is None:
            return self.array.take(indices)
        return self._by_window(
            indices, indices // self._window, self.array.dtype, lambda _, some: self.array.take(some)
        )

    def search(self, values: Elements) -> Elements:
        """How many elements are less than each value. The elements must be distinct and in order."""
        if self._map is None:
            return self.array.searchsorted(values)

        def search(start: int, some: Elements) -> Elements:
            return start + self.array[start : start + self._window].searchsorted(some)

        return self._by_window(values, self._firsts[1:].searchsorted(values, "right"), I64, search)

    def _by_window(
        self, keys: Elements, windows: Elements, dtype: ElementType, find: Callable[[int, Elements], Elements]
    ) -> Elements:
        assert self._map is not None
        found = np.empty(len(keys), dtype)
        order = windows.astype(np.min_scalar_type(len(self.array) // self._window)).argsort(kind="stable")
        for start, stop in pairwise([*group_starts(windows[order]), len(keys)]):
            some = order[start:stop]
            found[some] = find(int(windows[some[0]]) * self._window, keys[some])
            self._map.madvise(mmap.MADV_DONTNEED)
        return found
