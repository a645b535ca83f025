"""Runs a plan: computes the blocks that have no sound checkpoint, and assembles the product from them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import compress, groupby, islice
from typing import Any

import numpy as np
import zstandard
from numpy.typing import NDArray

from tilewright.gemm.blocks import FRAME_ELEMENTS, Block, ceil_div, cut, frame_rows
from tilewright.gemm.checkpoints import Checkpoint, checkpoint_keys
from tilewright.gemm.kernel.multiply import Multiplier
from tilewright.gemm.kernel.workspace import aligned_empty
from tilewright.gemm.panels import PanelReader
from tilewright.gemm.plan import Plan
from tilewright.native.threads import Team
from tilewright.progress import Progress, no_progress
from tilewright.store.disk import background_sync, require_free_space
from tilewright.store.manifest import ELEMENT_BYTES
from tilewright.store.tensors import Store, Tensor


@dataclass(frozen=True)
class Metrics:
    """What this run did. `bytes_read` counts the operands' chunks, which the plan bounds."""

    blocks_computed: int
    blocks_reused: int
    bytes_read: int


@dataclass(frozen=True)
class Product:
    """An assembled product. Nothing has verified it yet."""

    tensor: Tensor
    checkpoints: list[str]
    metrics: Metrics

    def document(self) -> dict[str, Any]:
        """gemm.json."""
        return {
            "format": "tilewright.gemm/1",
            "output_root": self.tensor.root,
            "output_shape": list(self.tensor.shape),
            "checkpoints": self.checkpoints,
        }


def compute_blocks(
    plan: Plan,
    left: Tensor,
    right: Tensor,
    store: Store,
    *,
    threads: int,
    shard: tuple[int, int] = (0, 1),
    progress: Progress = no_progress,
) -> Metrics:
    """Compute the missing or damaged checkpoints of shard (index, count). Progress is in multiply-adds."""
    keys = checkpoint_keys(plan, left, right)
    index, count = shard
    share = range(len(keys) * index // count, len(keys) * (index + 1) // count)
    return _Run(plan, left, right, store, keys).complete(share, threads, progress, other_bytes=0)


def compute_product(
    plan: Plan, left: Tensor, right: Tensor, store: Store, *, threads: int, progress: Progress = no_progress
) -> Product:
    """Compute whatever blocks are missing, then store the whole product. Progress is in multiply-adds."""
    rows, _, columns = plan.shape
    keys = checkpoint_keys(plan, left, right)
    run = _Run(plan, left, right, store, keys)
    metrics = run.complete(range(len(keys)), threads, progress, other_bytes=ELEMENT_BYTES * rows * columns)
    tensor = store.put((rows, columns), _assemble(run.checkpoints(), columns), plan.output_chunk_bytes)
    return Product(tensor, keys, metrics)


@dataclass(frozen=True)
class _Run:
    plan: Plan
    left: Tensor
    right: Tensor
    store: Store
    keys: list[str]

    def checkpoints(self) -> Iterator[Checkpoint]:
        for block, key in zip(self.plan.tiling.blocks(), self.keys, strict=True):
            yield Checkpoint(self.store, self.plan, block, key)

    def complete(self, share: range, threads: int, progress: Progress, other_bytes: int) -> Metrics:
        """`other_bytes` is the disk space that the caller needs afterwards."""
        is_missing = [not each.is_sound() for each in islice(self.checkpoints(), share.start, share.stop)]

        def missing() -> Iterator[Checkpoint]:
            return compress(islice(self.checkpoints(), share.start, share.stop), is_missing)

        require_free_space(
            self.store.directory, other_bytes + sum(each.block.output_bytes for each in missing())
        )
        done, total = 0, sum(each.block.volume for each in missing())

        def advance(volume: int) -> None:
            nonlocal done
            done += volume
            progress(done, total)

        with Team(max(1, min(threads, self.plan.max_lanes))) as team, background_sync() as sync:
            worker = _BlockWorker(self.plan, self.left, self.right, team)
            for checkpoint in missing():
                checkpoint.write(worker.compute(checkpoint.block, advance), team)
                sync(checkpoint.path)
        return Metrics(sum(is_missing), len(share) - sum(is_missing), worker.bytes_read)


class _BlockWorker:
    """Owns the memory that the plan certifies."""

    def __init__(self, plan: Plan, left: Tensor, right: Tensor, team: Team) -> None:
        self._tiling = plan.tiling
        left_elements, right_elements, output_elements = plan.tiling.buffer_elements
        # Lanes read and multiply by turns, so one workspace serves both.
        scratch = [
            aligned_empty(ceil_div(plan.workspace_bytes // team.size, ELEMENT_BYTES))
            for _ in range(team.size)
        ]
        self._left = PanelReader(left, left_elements, team, scratch)
        self._right = PanelReader(right, right_elements, team, scratch)
        self._sums = aligned_empty(output_elements)
        self._multiplier = Multiplier(team, scratch)

    @property
    def bytes_read(self) -> int:
        return self._left.bytes_read + self._right.bytes_read

    def compute(self, block: Block, advance: Callable[[int], None]) -> NDArray[np.int32]:
        """The block's values, valid until the next call."""
        tiling = self._tiling
        pitch = len(block.columns) + tiling.row_padding
        sums = self._sums[: len(block.rows) * pitch].reshape(-1, pitch)[:, : len(block.columns)]
        self._multiplier.clear(sums)
        for left_depth in cut(block.depth, tiling.left_panel_depth):
            left = self._left.read(block.rows, left_depth)
            for depth in cut(left_depth, tiling.right_panel_depth):
                for columns in cut(block.columns, tiling.right_panel_columns):
                    right = self._right.read(depth, columns)
                    self._multiplier.add_product(
                        left[:, _within(depth, left_depth)], right, sums[:, _within(columns, block.columns)]
                    )
                    advance(len(left) * right.size)
        return sums


def _within(part: range, whole: range) -> slice:
    return slice(part.start - whole.start, part.stop - whole.start)


def _assemble(checkpoints: Iterator[Checkpoint], columns: int) -> Iterator[NDArray[np.int32]]:
    """The product in row-major order, a frame's worth at a time."""
    decompressor = zstandard.ZstdDecompressor()

    def summed_frame(slices: list[Checkpoint]) -> NDArray[np.int32]:
        frames = (checkpoint.next_frame(decompressor) for checkpoint in slices)
        return sum(frames, next(frames))

    for rows, band in groupby(checkpoints, lambda each: each.block.rows):
        strips = [list(strip) for _, strip in groupby(band, lambda each: each.block.columns)]
        for group in cut(rows, frame_rows(columns)):
            if len(group) > 1:
                yield np.hstack([summed_frame(strip).reshape(len(group), -1) for strip in strips]).ravel()
                continue
            for strip in strips:
                for _ in cut(strip[0].block.columns, FRAME_ELEMENTS):
                    yield summed_frame(strip)
