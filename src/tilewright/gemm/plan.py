"""A product's plan: its blocks, and the memory and reading that it certifies.

A plan depends on shapes, chunk sizes and settings alone. All lanes work on one block at a time and share
its buffers, so the blocks are the same for any number of cores.
"""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

from tilewright.errors import TilewrightError
from tilewright.formats.units import MIB
from tilewright.gemm.blocks import KEY_BYTES, Tiling, budget_too_small, ceil_div
from tilewright.gemm.grid import choose_tiling
from tilewright.gemm.kernel.workspace import LEAST_WORKSPACE_BYTES, USEFUL_WORKSPACE_BYTES
from tilewright.gemm.mfenx.certificate import product_shape
from tilewright.gemm.mfenx.image import derive_image
from tilewright.store.manifest import ELEMENT_BYTES
from tilewright.store.tensors import Tensor

LEAST_GRID_MEMORY = 16 * MIB

_MAX_LANES = 64
_BUDGET_PER_WORKSPACE = 16  # Lanes take an eighth of the budget; the rest makes blocks larger.
_LANE_RESERVE = MIB  # A stack, a compressor and a compressed frame.
_RESERVE = MIB  # The interpreter's own objects, and the frames of assembly.
_BYTES_PER_CHUNK = 40  # Its digest, while the manifest is in memory.
_LEAST_STRIPED_PANEL = MIB
_MAX_STRIPED_PANEL = 16 * MIB


@dataclass(frozen=True)
class Plan:
    schedule: str
    memory: int
    tiling: Tiling
    max_lanes: int
    workspace_bytes: int  # Shared out among the lanes that run, for reading chunks and for packing.
    output_chunk_bytes: int
    certified_peak_bytes: int
    bytes_read_bound: int
    image: dict[str, Any] | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.tiling.shape

    @property
    def block_count(self) -> int:
        return self.tiling.block_count

    def document(self) -> dict[str, Any]:
        """plan.json."""
        tiling = self.tiling
        return {
            "format": "tilewright.plan/1",
            "schedule": self.schedule,
            "shape": list(tiling.shape),
            "memory": self.memory,
            "certified_peak_bytes": self.certified_peak_bytes,
            "bytes_read_bound": self.bytes_read_bound,
            "max_lanes": self.max_lanes,
            "block_rows": tiling.block_rows,
            "block_depth": tiling.block_depth,
            "block_columns": tiling.block_columns,
            "block_count": tiling.block_count,
            "left_panel": [tiling.block_rows, tiling.left_panel_depth],
            "right_panel": [tiling.right_panel_depth, tiling.right_panel_columns],
        }


def make_plan(
    left: Tensor,
    right: Tensor,
    memory: int,
    schedule: str = "grid",
    lanes: int = 1,
    *,
    io_bytes: int = MIB,
    admitted: bool = False,
) -> Plan:
    """Plan left·right within `memory` bytes, or refuse with the least budget that would do.

    `lanes` and `io_bytes` are choices of a striped image. Only an `admitted` one may have idle lanes.
    """
    product_shape(left, right)
    if schedule == "grid":
        if plan := _grid_plan(left, right, memory):
            return plan
        raise budget_too_small(memory, _least_grid_memory(left, right))
    if schedule != "striped":
        raise TilewrightError(f"`schedule` is {schedule!r}. Give `grid` or `striped`.")
    image = derive_image(left, right, memory, io_bytes, lanes)
    pieces = image["schedule"]["piece_count"]
    if pieces < lanes and not admitted:
        raise TilewrightError(
            f"{left.shape[0]} rows on {lanes} lanes make only {pieces} pieces, and other readers of the "
            f"image may refuse an idle lane. Set `lanes: {pieces}`."
        )
    return _striped_plan(left, right, image)


def _grid_plan(left: Tensor, right: Tensor, memory: int) -> Plan | None:
    """None when the budget is too small. Past the floor, that takes hundreds of gigabytes of data."""
    workspace = _least_workspace(left, right)
    lanes = max(2, min(_MAX_LANES, memory // (_BUDGET_PER_WORKSPACE * workspace)))
    fixed = _fixed_bytes(left, right, MIB) + lanes * (workspace + _LANE_RESERVE)
    tiling = choose_tiling(left, right, memory - fixed) if memory >= LEAST_GRID_MEMORY else None
    if tiling is None:
        return None
    peak = fixed + tiling.memory_bytes
    spare = max(0, min(memory - peak, lanes * (USEFUL_WORKSPACE_BYTES - workspace)))
    return Plan(
        schedule="grid",
        memory=memory,
        tiling=tiling,
        max_lanes=lanes,
        workspace_bytes=lanes * workspace + spare,
        output_chunk_bytes=MIB,
        certified_peak_bytes=peak + spare,
        bytes_read_bound=tiling.read_bound(left, right),
    )


def _least_grid_memory(left: Tensor, right: Tensor) -> int:
    def is_enough(memory: int) -> bool:
        return _grid_plan(left, right, memory) is not None

    enough = LEAST_GRID_MEMORY
    while not is_enough(enough):
        enough *= 2
    budgets = range(max(LEAST_GRID_MEMORY, enough // 2), enough + 1, MIB)
    return budgets[bisect_left(budgets, True, key=is_enough)]


def _striped_plan(left: Tensor, right: Tensor, image: dict[str, Any]) -> Plan:
    """The image's pieces, with the largest right panel that stays within its certificate."""
    certificate = image["resource_certificate"]
    _, depth, columns = shape = product_shape(left, right)
    rows, io_bytes = certificate["rows_per_piece"], certificate["max_io_bytes"]
    peak = certificate["certified_managed_peak_bytes"]
    room = peak - _fixed_bytes(left, right, io_bytes) - KEY_BYTES * certificate["piece_count"]
    room -= ELEMENT_BYTES * rows * (depth + columns)
    lane_bytes = _least_workspace(left, right) + _LANE_RESERVE
    lanes = min(certificate["lanes"], (room - _LEAST_STRIPED_PANEL) // lane_bytes)
    panel = min(room - lanes * lane_bytes, _MAX_STRIPED_PANEL) // ELEMENT_BYTES
    tiling = Tiling(
        shape, rows, depth, columns, depth, max(1, min(depth, panel // columns)), min(columns, panel)
    )
    return Plan(
        schedule="striped",
        memory=certificate["max_managed_bytes"],
        tiling=tiling,
        max_lanes=lanes,
        workspace_bytes=lanes * _least_workspace(left, right),
        output_chunk_bytes=io_bytes,
        certified_peak_bytes=peak,
        bytes_read_bound=min(
            tiling.read_bound(left, right), certificate["primary_authenticated_input_bytes_upper_bound"]
        ),
        image=image,
    )


def _least_workspace(left: Tensor, right: Tensor) -> int:
    return max(LEAST_WORKSPACE_BYTES, left.chunk_bytes, right.chunk_bytes)


def _fixed_bytes(left: Tensor, right: Tensor, output_chunk_bytes: int) -> int:
    """The reserve, the manifests, and one kept chunk of each operand or the output chunk being filled."""
    output_chunks = ceil_div(ELEMENT_BYTES * left.shape[0] * right.shape[1], output_chunk_bytes)
    chunks = len(left.chunk_digests) + len(right.chunk_digests) + output_chunks
    return (
        _RESERVE + _BYTES_PER_CHUNK * chunks + max(left.chunk_bytes + right.chunk_bytes, output_chunk_bytes)
    )
