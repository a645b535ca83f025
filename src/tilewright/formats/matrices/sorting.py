"""Putting a sparse matrix's entries in order, through a scratch file when they are many."""

import io
import struct
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, islice, pairwise
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from tilewright.formats.matrices.scratch import restored, storable
from tilewright.formats.matrices.source import Run

_MERGED_AT_ONCE = 16
_PAGE_HEADER = struct.Struct("<q8s")  # The number of entries, and the type of their values.


@dataclass(frozen=True)
class Sorter:
    """Entries at one position become one: `add` sums the values from each of some starts to the next.

    It works in a few arrays of `room` bytes. Wide values must be Python's integers.
    """

    add: Callable[[NDArray[Any], NDArray[Any]], NDArray[Any]]
    room: int
    scratch_folder: Path | None

    def summed(self, run: Run) -> Run:
        positions, values = _sorted(run)
        starts = group_starts(positions)
        return (
            (positions, values)
            if len(starts) == len(values)
            else (positions[starts], self.add(values, starts))
        )

    def in_order(self, runs: Iterable[Run]) -> Iterator[Run]:
        """From entries in any order."""
        last: list[Run] = []
        for run in self._with_repeats(runs):
            # Joining runs of two types could change what a number system makes of their values.
            if last and last[0][0][0] != run[0][0]:
                yield last.pop()
            positions, values = self.summed(joined([*last, run]))
            if len(positions) > 1:
                yield positions[:-1], values[:-1]
            last = [(positions[-1:], values[-1:])]
        yield from last

    def by_rows(self, runs: Iterable[Run], width: int) -> Iterator[Run]:
        """From runs that are each in order, and share only the row in which one ends and the next begins."""

        def parts() -> Iterator[Run]:
            for positions, values in filter(_length, runs):
                edges = (positions[0] // width + 1) * width, positions[-1] // width * width
                for start, stop in pairwise(sorted({0, *positions.searchsorted(edges), len(positions)})):
                    yield positions[start:stop], values[start:stop]

        for _, group in groupby(parts(), lambda run: run[0][0] // width):
            first = list(islice(rest := iter(group), 2))
            yield from first if len(first) == 1 else self.in_order(chain(first, rest))

    def _with_repeats(self, runs: Iterable[Run]) -> Iterator[Run]:
        remaining = filter(_length, runs)
        batch, is_last = self._batch(remaining)
        if is_last:
            yield from map(_sorted, batch)
            return
        with tempfile.TemporaryFile(dir=self.scratch_folder) as file:
            # Each is the bytes of some pages that are in order.
            sequences: list[range] = []
            previous = 0
            while batch:
                run = _sorted(batch.pop())
                written = self._write(file, [run])
                start = sequences.pop().start if sequences and previous <= run[0][0] else written.start
                sequences.append(range(start, written.stop))
                previous = run[0][-1]
                del run
                batch, _ = self._batch(remaining)
            while len(sequences) > _MERGED_AT_ONCE:
                merged = self._write(file, _merged(file, sequences[:_MERGED_AT_ONCE]))
                sequences = [*sequences[_MERGED_AT_ONCE:], merged]
            yield from _merged(file, sequences)

    def _batch(self, runs: Iterator[Run]) -> tuple[list[Run], bool]:
        """At most one run that fills the room, and whether it has all that were left."""
        taken, size = [], 0
        while size < self.room and (run := next(runs, None)):
            taken.append(run)
            size += _bytes_of(run)
        return [joined(taken)] if taken else [], size < self.room

    def _write(self, file: BinaryIO, runs: Iterable[Run]) -> range:
        start = file.seek(0, io.SEEK_END)
        for positions, values in runs:
            step = max(1, len(values) * self.room // (_MERGED_AT_ONCE * _bytes_of((positions, values))))
            file.seek(0, io.SEEK_END)
            for first in range(0, len(values), step):
                page = storable(values[first : first + step])
                file.write(_PAGE_HEADER.pack(len(page), page.dtype.str.encode()))
                file.writelines([positions[first : first + step].tobytes(), page.tobytes()])
        return range(start, file.seek(0, io.SEEK_END))


def group_starts(ordered: NDArray[Any]) -> NDArray[np.intp]:
    """Where each stretch of equal numbers begins."""
    is_new = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_new[1:])
    return np.flatnonzero(is_new)


def joined(runs: Sequence[Run]) -> Run:
    positions, values = zip(*(list(filter(_length, runs)) or runs), strict=True)
    # NumPy makes floats of uint64 and int64, and of floats and integers.
    is_mixed = len(types := {each.dtype for each in values}) > 1 and np.result_type(*types).kind == "f"
    return np.concatenate(positions), np.concatenate(values, dtype=object if is_mixed else None)


def side_by_side(sources: Sequence[Iterable[Run]]) -> Iterator[list[Run]]:
    """Of sources that are in order, a run from each over the same positions, until all have ended."""
    nothing = np.empty(0, np.int64), np.empty(0, np.int8)
    rests = [filter(_length, source) for source in sources]
    heads = [next(rest, nothing) for rest in rests]
    while ends := [positions[-1] for positions, _ in heads if len(positions)]:
        end, taken = min(ends), []
        for index, (positions, values) in enumerate(heads):
            cut = positions.searchsorted(end, "right")
            taken.append((positions[:cut], values[:cut]))
            heads[index] = positions[cut:], values[cut:]
        yield taken
        heads = [
            head if _length(head) else next(rest, nothing) for head, rest in zip(heads, rests, strict=True)
        ]


def _merged(file: BinaryIO, sequences: Sequence[range]) -> Iterator[Run]:
    for runs in side_by_side([_pages(file, sequence) for sequence in sequences]):
        yield _sorted(joined(runs))


def _pages(file: BinaryIO, sequence: range) -> Iterator[Run]:
    offset = sequence.start
    while offset < sequence.stop:
        file.seek(offset)
        count, name = _PAGE_HEADER.unpack(file.read(_PAGE_HEADER.size))
        dtype = np.dtype(name.rstrip(b"\0").decode())
        positions = np.frombuffer(file.read(8 * count), np.int64)
        values = np.frombuffer(file.read(dtype.itemsize * count), dtype)
        offset = file.tell()
        yield positions, restored(values)


def _sorted(run: Run) -> Run:
    positions, values = run
    if (positions[1:] >= positions[:-1]).all():
        return run
    order = positions.argsort(kind="stable")
    return positions[order], values[order]


def _bytes_of(run: Run) -> int:
    positions, values = run
    return (
        positions.nbytes + values.nbytes + (sum(map(sys.getsizeof, values)) if values.dtype == object else 0)
    )


def _length(run: Run) -> int:
    return len(run[0])
