"""Runs a plan: computes the blocks that have no sound checkpoint, and assembles the product from them."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import compress, groupby, islice
from typing import Any

import numpy as np
import zstandard

from tilewright.arithmetic.elements import I32, Elements
from tilewright.arithmetic.validation import SystemValidator, with_validator
from tilewright.gemm.blocks import Block, Tiling, ceil_div, cut, frame_shape
from tilewright.gemm.checkpoints import Checkpoint, checkpoints_of
from tilewright.gemm.kernel.multiply import Multiplier
from tilewright.gemm.kernel.workspace import aligned_empty
from tilewright.gemm.panels import Buffers, PanelReader
from tilewright.gemm.plan import Plan
from tilewright.native.threads import Team
from tilewright.progress import Progress, counter, no_progress
from tilewright.store.tensors import Store, Tensor
from tilewright.store.tiled import AnyTensor


@dataclass(frozen=True)
class Metrics:
    """What this run did. `bytes_read` counts the chunks read for panels, at their plain size."""

    blocks_computed: int
    blocks_reused: int
    bytes_read: int


@dataclass(frozen=True)
class AssembledProduct:
    """An assembled product. Nothing has verified it yet."""

    tensor: AnyTensor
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
    store: Store,
    *,
    threads: int,
    shard: tuple[int, int] = (0, 1),
    progress: Progress = no_progress,
) -> Metrics:
    """Compute the missing or damaged checkpoints of shard (index, count). Progress is in multiply-adds."""
    tiling, operands = _tiling_in_use(plan, store), plan.operands
    index, count = shard
    start, stop = (tiling.block_count * each // count for each in (index, index + 1))
    is_missing = [not each.is_sound() for each in islice(checkpoints_of(tiling, store), start, stop)]

    def missing() -> Iterator[Checkpoint]:
        return compress(islice(checkpoints_of(tiling, store), start, stop), is_missing)

    block_bytes = operands.sums.itemsize * sum(each.block.area for each in missing())
    store.blobs.require_room(block_bytes + (operands.output_bytes if count == 1 else 0))
    advance = counter(progress, sum(each.block.volume for each in missing()))
    with Team(max(1, min(threads, plan.max_lanes))) as team, ThreadPoolExecutor(1) as syncer:
        worker, synced = _BlockWorker(plan, team), syncer.submit(lambda: None)
        for checkpoint in missing():
            checkpoint.write(worker.compute(checkpoint.block, advance), team)
            synced.result()
            synced = syncer.submit(store.blobs.sync, checkpoint.name)
        synced.result()
    return Metrics(sum(is_missing), stop - start - sum(is_missing), worker.bytes_read)


def compute_product(
    plan: Plan, store: Store, *, threads: int, progress: Progress = no_progress
) -> AssembledProduct:
    """Compute whatever blocks are missing, then store the whole product. Progress is in multiply-adds."""
    metrics = compute_blocks(plan, store, threads=threads, progress=progress)
    operands, pieces = plan.operands, assembled_pieces(plan, store)

    def put_narrowed(validator: SystemValidator) -> Tensor:
        narrowed = (validator.validate(piece, str) for piece in assembled_pieces(plan, store))
        return store.put(operands.stored_shape, narrowed, dtype=validator.dtype)

    if plan.image:
        io_bytes = plan.image["resource_certificate"]["max_io_bytes"]
        tensor = store.put(operands.stored_shape, pieces, io_bytes, plain=True)
    elif operands.system.dtype is None and operands.sums != I32:
        # The sums are as wide as the product might have been. It is stored as wide as it is, like a claim.
        tensor, _ = with_validator(operands.system, put_narrowed, claim=True)
    else:
        tensor = store.put(operands.stored_shape, pieces, dtype=operands.sums)
    return AssembledProduct(tensor, plan.keys, metrics)


def assembled_pieces(plan: Plan, store: Store) -> Iterator[Elements]:
    """The product in row-major order, a frame's worth at a time, once all its blocks are computed."""
    operands, decompressor = plan.operands, zstandard.ZstdDecompressor()
    frame_rows, frame_columns = frame_shape(operands.stacking.columns, operands.sums)

    def summed_frame(slices: list[Checkpoint]) -> Elements:
        sums = slices[0].next_frame(decompressor)
        for checkpoint in slices[1:]:
            sums = operands.system.add(sums, checkpoint.next_frame(decompressor))
        return sums

    checkpoints = checkpoints_of(_tiling_in_use(plan, store), store)
    for rows, band in groupby(checkpoints, lambda each: each.block.rows):
        strips = [list(strip) for _, strip in groupby(band, lambda each: each.block.columns)]
        for group in cut(rows, frame_rows):
            if len(group) > 1 and len(strips) > 1:
                yield np.hstack([summed_frame(strip).reshape(len(group), -1) for strip in strips]).ravel()
                continue
            for strip in strips:
                for _ in cut(strip[0].block.columns, frame_columns):
                    yield summed_frame(strip)


def _tiling_in_use(plan: Plan, store: Store) -> Tiling:
    if plan.earlier and all(each.is_sound() for each in checkpoints_of(plan.earlier, store)):
        return plan.earlier
    return plan.tiling


class _BlockWorker:
    """Computes blocks, and owns all the memory that the plan certifies."""

    def __init__(self, plan: Plan, team: Team) -> None:
        self._tiling = tiling = plan.tiling
        # Lanes read and multiply by turns, so one workspace serves both.
        words = ceil_div(plan.workspace_bytes // team.size, I32.itemsize)
        workspaces = [aligned_empty(words) for _ in range(team.size)]
        (left, right), (left_bytes, right_bytes, spare_bytes) = tiling.sources, tiling.buffer_bytes
        self._buffers = Buffers(
            PanelReader(left, left_bytes, team, workspaces),
            PanelReader(right, right_bytes, team, workspaces),
            aligned_empty(spare_bytes, np.uint8),
        )
        self._sums = aligned_empty(tiling.sum_elements, plan.operands.sums)
        self._multiplier = Multiplier(team, workspaces, modulus=plan.operands.system.explicit_modulus)

    @property
    def bytes_read(self) -> int:
        return self._buffers.left.bytes_read + self._buffers.right.bytes_read

    def compute(self, block: Block, advance: Callable[[int], None]) -> Elements:
        """The block's values, valid until the next call."""
        pitch = len(block.columns) + self._tiling.row_padding
        sums = self._sums[: len(block.rows) * pitch].reshape(-1, pitch)[:, : len(block.columns)]
        self._multiplier.clear(sums)
        skipped = block.volume
        for left, right, part in self._tiling.terms(block, self._buffers, sums):
            self._multiplier.add_product(left, right, part)
            advance(volume := part.size * left.shape[-1])
            skipped -= volume
        if skipped:
            advance(skipped)
        return sums
