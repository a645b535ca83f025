"""A product's plan: its blocks, and the memory and reading that it certifies.

A plan depends on shapes, element types, chunk sizes and settings alone. All lanes work on one block at a
time and share its buffers, so the blocks are the same for any number of cores.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from tilewright.arithmetic.systems import INT32
from tilewright.errors import TilewrightError
from tilewright.formats.units import MIB, format_bytes
from tilewright.gemm.batches import choose_batches
from tilewright.gemm.blocks import KEY_BYTES, Tiling, ceil_div
from tilewright.gemm.gram import choose_gram
from tilewright.gemm.grid import choose_tiling
from tilewright.gemm.kernel.workspace import LEAST_WORKSPACE_BYTES, useful_workspace_bytes
from tilewright.gemm.operands import Operands
from tilewright.store.expression import Expression

Planned = TypeVar("Planned")

LEAST_GRID_MEMORY = 16 * MIB
LANE_RESERVE = MIB  # A stack, a compressor and a compressed frame.

MAX_LANES = 64
_BUDGET_PER_WORKSPACE = 16  # In int32, lanes take an eighth of the budget; the rest makes blocks larger.
_RESERVE = MIB  # The interpreter's own objects, and the frames of assembly.
_BYTES_PER_CHUNK = 40  # Its digest, while the manifest is in memory.


@dataclass(frozen=True)
class Plan:
    """`earlier` is the tiling that older releases used. If all of its checkpoints exist, they are used."""

    schedule: str
    memory: int
    tiling: Tiling
    max_lanes: int
    workspace_bytes: int  # Shared out among the lanes that run, for reading chunks and for packing.
    certified_peak_bytes: int
    bytes_read_bound: int
    earlier: Tiling | None = None
    image: dict[str, Any] | None = None

    @property
    def operands(self) -> Operands:
        return self.tiling.operands

    @property
    def block_count(self) -> int:
        return self.tiling.block_count

    @property
    def keys(self) -> list[str]:
        """The checkpoint key of each block, in order."""
        return self.tiling.keys

    def document(self) -> dict[str, Any]:
        """plan.json."""
        system, count = self.operands.system, self.operands.stacking.count
        return {
            "format": "tilewright.plan/1",
            "schedule": self.schedule,
            "shape": list(self.operands.shape),
            **({"matrices": count} if count > 1 else {}),
            **(system.settings if system != INT32 else {}),
            "memory": self.memory,
            "certified_peak_bytes": self.certified_peak_bytes,
            "bytes_read_bound": self.bytes_read_bound,
            "max_lanes": self.max_lanes,
            **self.tiling.document(),
        }


def make_plan(
    expression: Expression, memory: int, *, magnitudes: tuple[int, int] | None = None, gram: bool = False
) -> Plan:
    """Plan left·right on the grid schedule within `memory` bytes, or refuse with the least that would do.

    `magnitudes` are the operands' greatest, and spare true integers a reading. `gram` promises that left is
    the transpose of right.
    """
    operands = Operands.of(expression, magnitudes)
    gram = gram and operands.left.shape == operands.right.shape[::-1] and operands.stacking.count == 1
    return within_budget(memory, lambda budget: _grid_plan(operands, budget, gram))


def within_budget(memory: int, plan_for: Callable[[int], Planned | None]) -> Planned:
    def is_enough(budget: int) -> bool:
        return plan_for(budget) is not None

    if memory >= LEAST_GRID_MEMORY and (plan := plan_for(memory)):
        return plan
    enough = LEAST_GRID_MEMORY
    while not is_enough(enough):
        enough *= 2
    budgets = range(max(LEAST_GRID_MEMORY, enough // 2), enough + 1, MIB)
    raise budget_too_small(memory, budgets[bisect_left(budgets, True, key=is_enough)])


def budget_too_small(memory: int, least: int, alternatives: str = "") -> TilewrightError:
    return TilewrightError(
        f"`memory` is {format_bytes(memory)}, but this product needs at least {least} bytes. "
        f"Set `memory: {ceil_div(least, MIB)}MiB` or more{alternatives}."
    )


def least_workspace(operands: Operands) -> int:
    return max(LEAST_WORKSPACE_BYTES, operands.left.chunk_bytes, operands.right.chunk_bytes)


def fixed_bytes(operands: Operands, output_chunk_bytes: int) -> int:
    """The reserve, the manifests, and one kept chunk of each operand or the output chunk being filled."""
    left, right = operands.left, operands.right
    chunks = len(left.chunk_digests) + len(right.chunk_digests)
    chunks += ceil_div(operands.output_bytes, output_chunk_bytes)
    return (
        _RESERVE + _BYTES_PER_CHUNK * chunks + max(left.chunk_bytes + right.chunk_bytes, output_chunk_bytes)
    )


def _grid_plan(operands: Operands, memory: int, gram: bool) -> Plan | None:
    """None if the budget is too small, which above the least budget needs hundreds of gigabytes of data."""
    workspace = least_workspace(operands)
    useful = useful_workspace_bytes(operands.sums, operands.system.explicit_modulus)
    lanes = max(2, min(MAX_LANES, memory // (_BUDGET_PER_WORKSPACE * workspace)))
    if operands.effort > 1:  # Wide values are split into parts, which needs more workspace.
        workspace = max(workspace, min(useful, memory // (4 * lanes)))
    lane_bytes = lanes * (workspace + LANE_RESERVE)
    fixed = fixed_bytes(operands, MIB) + lane_bytes
    tiling = choose_batches(operands, memory - fixed) or choose_tiling(operands, memory - fixed)
    if tiling is None:
        return None
    earlier = None
    if gram:
        earlier_keys = KEY_BYTES * tiling.block_count
        if stable := choose_gram(operands, (memory - lane_bytes) // 2, memory - fixed - earlier_keys):
            tiling, earlier = stable, tiling if operands.system == INT32 else None
            fixed += earlier_keys
    peak = fixed + tiling.memory_bytes
    spare = max(0, min(memory - peak, lanes * (useful - workspace)))
    return Plan(
        "grid", memory, tiling, lanes, lanes * workspace + spare, peak + spare, tiling.read_bound, earlier
    )
