"""Runs a tiled plan. A finished block is stored as the result's own tiles, so nothing is assembled.

A block's checkpoint is a note that lists its tiles. Where the depth is cut, each slice has a checkpoint, and
whoever finishes the last of a block's slices adds them up.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache, reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from tilewright.arithmetic.elements import Elements, convert, narrowest_type
from tilewright.gemm.blocks import within
from tilewright.gemm.engine import Metrics
from tilewright.gemm.tiled.blocks import BlockWorker
from tilewright.gemm.tiled.plan import TiledPlan
from tilewright.native.threads import Team
from tilewright.progress import Progress, counter, no_progress
from tilewright.store.grid import Grid
from tilewright.store.notes import WHOLE, NoteFolder, Share, key_of
from tilewright.store.tensors import DamagedTensorError
from tilewright.store.tiled import TiledTensor
from tilewright.store.tiles import Range, put_tile


class _Checkpoint(NamedTuple):
    """`mirror` has the tiles of the block's transpose, for its place below the diagonal."""

    tiles: list[str]
    mirror: list[str]
    extent: Range


class TiledProduct:
    def __init__(self, plan: TiledPlan, left: TiledTensor, right: TiledTensor) -> None:
        self.plan, self._left, self._right = plan, left, right
        self._store, self._notes = left.store, NoteFolder(left.store.blobs, "checkpoints")

    @cached_property
    def keys(self) -> list[str]:
        """A digest of all that each block is computed from."""

        @lru_cache(maxsize=1024)
        def origin(side: int, rows: range, columns: range) -> str:
            tensor = (self._left, self._right)[side]
            place = [(span.start, span.stop) for span in (rows, columns)]
            return key_of(place, tensor.grid.tile, tensor.is_transposed, tensor.digests_under(rows, columns))

        plan = self.plan
        head = (
            "tilewright.checkpoint/2",
            plan.system.name,
            plan.output_grid.tile,
            plan.is_symmetric,
            len(plan.slices) > 1,
        )
        return [
            key_of(*head, origin(0, block.rows, block.depth), origin(1, block.depth, block.columns))
            for block in plan.blocks()
        ]

    @cached_property
    def total_keys(self) -> list[str]:
        """For each of the plan's places, the key of its sums over the whole depth."""
        count = len(self.plan.slices)
        slices = (self.keys[start : start + count] for start in range(0, len(self.keys), count))
        return [key_of(*keys) if count > 1 else keys[0] for keys in slices]

    def compute_blocks(self, threads: int, share: Share = WHOLE, progress: Progress = no_progress) -> Metrics:
        """Compute the blocks of a share that have no checkpoint. Progress is in multiply-adds."""
        plan, blocks, count = self.plan, list(self.plan.blocks()), len(self.plan.slices)
        own = plan.shares_of_blocks(share[1])[share[0]]
        unfinished = {
            place for place in {index // count for index in own} if not self._load(self.total_keys[place])
        }
        missing = [
            index for index in own if index // count in unfinished and not self._load(self.keys[index])
        ]
        if not unfinished:
            return Metrics(0, len(own), 0)
        area = sum(blocks[index].area for index in missing) * (1 + plan.is_symmetric)
        self._store.blobs.require_room(area * plan.sums.itemsize)
        advance = counter(progress, sum(plan.volume(blocks[index]) for index in missing))
        with self._worker(threads) as (worker, team):
            for index in missing:
                block = blocks[index]
                is_mirrored = count == 1 and self._is_mirrored(block.rows, block.columns)
                self._save(self.keys[index], worker.compute(block, advance), is_mirrored, team)
            for place in sorted(unfinished) if count > 1 else ():
                self._add_slices(place, worker, team)
            return Metrics(len(missing), len(own) - len(missing), worker.bytes_read)

    def adopt(self, read: Callable[[range, range], Elements], threads: int) -> None:
        """Take the blocks from a product that is known already."""
        with Team(min(threads, self.plan.max_lanes)) as team:
            for key, (rows, columns) in zip(self.total_keys, self.plan.places, strict=True):
                self._save(key, read(rows, columns), self._is_mirrored(rows, columns), team)

    def result(self) -> TiledTensor | None:
        """The product, without its root. None while a block is missing."""
        grid, extent = self.plan.output_grid, Range()
        digests = np.empty(grid.counts, object)
        for key, (rows, columns) in zip(self.total_keys, self.plan.places, strict=True):
            if (checkpoint := self._load(key)) is None:
                return None
            extent = extent.joined(checkpoint.extent)
            for tiles, tall, wide in ((checkpoint.tiles, rows, columns), (checkpoint.mirror, columns, rows)):
                if tiles:
                    bands, strips = grid.under(0, tall), grid.under(1, wide)
                    digests[np.ix_(bands, strips)] = np.array(tiles, object).reshape(len(bands), -1)
        # True integers are as wide as they turn out to be, like a claim's.
        dtype = self.plan.system.dtype or narrowest_type(*extent)
        return TiledTensor(grid, dtype, extent, digests=digests.ravel().tolist(), store=self._store)

    def discard(self, wrong: Iterable[Sequence[int]]) -> None:
        """Remove the blocks that overlap a (row start, row stop, column start, column stop)."""
        areas = [(range(*area[:2]), range(*area[2:])) for area in wrong]
        areas += [area[::-1] for area in areas if self.plan.is_symmetric]
        for place, spans in enumerate(self.plan.places):
            if any(
                all(a.start < b.stop and b.start < a.stop for a, b in zip(spans, area, strict=True))
                for area in areas
            ):
                for key in (self.total_keys[place], *self._slice_keys(place)):
                    self._store.blobs.remove(self._notes.name(key))

    def discard_damaged(self) -> None:
        """Read every tile, and remove the checkpoints of those that are not as they were written."""
        for place, (rows, columns) in enumerate(self.plan.places):
            for key in {self.total_keys[place], *self._slice_keys(place)}:
                if checkpoint := self._load(key):
                    sides = (checkpoint.tiles, rows, columns), (checkpoint.mirror, columns, rows)
                    try:
                        for tiles in (self._block_tensor(*side) for side in sides if side[0]):
                            for tile in product(*map(range, tiles.grid.counts)):
                                tiles.read_tile(*tile)
                    except DamagedTensorError:
                        self._store.blobs.remove(self._notes.name(key))

    @contextmanager
    def _worker(self, threads: int) -> Iterator[tuple[BlockWorker, Team]]:
        with Team(max(1, min(threads, self.plan.max_lanes))) as team:
            yield BlockWorker(self.plan, self._left, self._right, team), team

    def _is_mirrored(self, rows: range, columns: range) -> bool:
        return self.plan.is_symmetric and rows != columns

    def _slice_keys(self, place: int) -> list[str]:
        count = len(self.plan.slices)
        return self.keys[place * count : (place + 1) * count]

    def _block_grid(self, shape: tuple[int, ...]) -> Grid:
        return Grid((shape[0], shape[1]), self.plan.output_grid.tile)

    def _block_tensor(self, digests: list[str], rows: range, columns: range) -> TiledTensor:
        grid = self._block_grid((len(rows), len(columns)))
        return TiledTensor(grid, self.plan.sums, Range(), digests=digests, store=self._store)

    def _add_slices(self, place: int, worker: BlockWorker, team: Team) -> None:
        """Does nothing while another shard is still at work on one."""
        rows, columns = self.plan.places[place]
        found = list(filter(None, map(self._load, self._slice_keys(place))))
        if len(found) < len(self.plan.slices):
            return
        slices = [self._block_tensor(checkpoint.tiles, rows, columns) for checkpoint in found]
        sums, grid = worker.buffer(rows, columns), slices[0].grid

        def add(_: int, tile: tuple[int, ...]) -> None:
            terms = (convert(np.ascontiguousarray(each.read_tile(*tile)), self.plan.sums) for each in slices)
            sums[_area(grid, tile)] = reduce(self.plan.system.add, terms)

        team.run(add, list(product(*map(range, grid.counts))))
        self._save(self.total_keys[place], sums, self._is_mirrored(rows, columns), team)

    def _save(self, key: str, sums: Elements, is_mirrored: bool, team: Team) -> None:
        tiles, extent = self._put_tiles(sums, team)
        mirror = self._put_tiles(sums.T, team)[0] if is_mirrored else []
        self._notes.save(key, json.dumps(_Checkpoint(tiles, mirror, extent)).encode())

    def _put_tiles(self, sums: Elements, team: Team) -> tuple[list[str], Range]:
        grid = self._block_grid(sums.shape)
        stored = dict.fromkeys(product(*map(range, grid.counts)), ("", Range()))

        def put(_: int, tile: tuple[int, ...]) -> None:
            stored[tile] = put_tile(self._store.blobs, sums[_area(grid, tile)])

        team.run(put, list(stored))
        return [digest for digest, _ in stored.values()], reduce(
            Range.joined, (each for _, each in stored.values())
        )

    def _load(self, key: str) -> _Checkpoint | None:
        if (note := self._notes.load(key)) is None:
            return None
        tiles, mirror, extent = json.loads(note)
        return _Checkpoint(tiles, mirror, Range(*extent))


def _area(grid: Grid, tile: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(within(grid.span(axis, index), range(0)) for axis, index in enumerate(tile))
