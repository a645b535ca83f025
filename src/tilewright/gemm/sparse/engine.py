"""A sparse product in blocks of whole rows. A finished block is the result's own segments, and a note."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from tilewright.gemm.engine import Metrics
from tilewright.gemm.sparse.kernel import Arithmetic, Kernel
from tilewright.native.threads import Team
from tilewright.progress import Progress, counter
from tilewright.store.notes import NoteFolder, Share, key_of, share_of
from tilewright.store.sparse.factors import Factors
from tilewright.store.sparse.tensor import Segment, SparseTensor, put_segments, read_segment
from tilewright.store.tensors import DamagedTensorError


class SparseProduct:
    def __init__(self, factors: Factors) -> None:
        self._factors, self._store = factors, factors.left.store
        self._notes = NoteFolder(self._store.blobs, "checkpoints")
        self._blocks, self._terms, longest_row = factors.survey
        largest_term = factors.left.extent.magnitude * factors.right.extent.magnitude
        self._arithmetic = Arithmetic(factors.system, longest_row, largest_term)
        self._dtype = factors.system.dtype or self._arithmetic.true_type
        # The type decides how many entries a segment has.
        facts = "sparse", factors.system.name, self._dtype.str, factors.shape[1:], factors.right.root
        self.keys = [
            key_of(*facts, rows.start, rows.stop, factors.left.segments_in(factors.left_span(rows)))
            for rows in self._blocks
        ]

    def plan(self) -> dict[str, Any]:
        """plan.json."""
        factors = self._factors
        return {
            "format": "tilewright.plan/1",
            "schedule": "sparse",
            "shape": list(factors.shape),
            **({} if factors.system.name == "int32" else factors.system.settings),
            "memory": factors.memory,
            "certified_peak_bytes": factors.memory,
            "max_lanes": factors.max_lanes,
            "terms": self._terms,
            "block_count": len(self._blocks),
            "block_starts": [rows.start for rows in self._blocks],
        }

    def compute_blocks(self, share: Share, progress: Progress) -> Metrics:
        """Those of a share that have no note."""
        factors, own = self._factors, share_of(len(self.keys), share)
        missing = [index for index in own if self._segments(index) is None]
        kernel = Kernel(self._arithmetic, factors.right_rows, factors.lane_bytes, factors.scratch)
        each = self._terms // len(self.keys)
        advance = counter(progress, each * len(missing))

        def compute(_: int, index: int) -> None:
            entries = kernel.entries(factors.left.runs(factors.left_span(self._blocks[index])))
            segments = put_segments(self._store.blobs, entries, self._dtype)
            self._notes.save(self.keys[index], json.dumps(segments).encode())
            advance(each)

        with Team(factors.lanes) as team:
            team.run(compute, missing)
        spans = (factors.left_span(self._blocks[index]) for index in missing)
        read = sum(segment.length for span in spans for segment in factors.left.segments_in(span))
        size = read * (8 + factors.left.dtype.itemsize) + factors.right.count * (
            8 + factors.right.dtype.itemsize
        )
        return Metrics(len(missing), len(own) - len(missing), size)

    def result(self, shape: tuple[int, int]) -> SparseTensor:
        """Once all blocks are computed."""
        segments: list[Segment] = []
        for index, key in enumerate(self.keys):
            if (found := self._segments(index)) is None:
                raise DamagedTensorError(key, self._store.blobs.place(self._notes.name(key)), "is missing")
            segments += found
        return SparseTensor.of(self._store, shape, segments, self._factors.system.dtype)

    def discard(self, wrong: Iterable[Sequence[int]]) -> None:
        """The blocks under these rectangles, which each begin with a row start and a row stop."""
        for start, stop, *_ in wrong:
            for rows, key in zip(self._blocks, self.keys, strict=True):
                if start < rows.stop and rows.start < stop:
                    self._store.blobs.remove(self._notes.name(key))

    def discard_damaged(self) -> None:
        for index, key in enumerate(self.keys):
            try:
                for segment in self._segments(index) or ():
                    read_segment(self._store.blobs, segment)
            except DamagedTensorError:
                self._store.blobs.remove(self._notes.name(key))

    def _segments(self, index: int) -> list[Segment] | None:
        note = self._notes.load(self.keys[index])
        return None if note is None else list(map(Segment._make, json.loads(note)))
