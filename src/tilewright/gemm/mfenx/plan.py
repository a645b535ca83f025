"""The striped schedule: a plan whose blocks are the pieces of a machine image."""

from tilewright.arithmetic.systems import INT32
from tilewright.errors import TilewrightError
from tilewright.formats.units import MIB
from tilewright.gemm.blocks import KEY_BYTES, Tiling
from tilewright.gemm.mfenx.image import derive_image
from tilewright.gemm.operands import Operands
from tilewright.gemm.plan import LANE_RESERVE, Plan, fixed_bytes, least_workspace
from tilewright.store.expression import Expression

_LEAST_PANEL_BYTES = MIB
_MAX_PANEL_BYTES = 16 * MIB


def striped_plan(
    expression: Expression, memory: int, lanes: int = 1, *, io_bytes: int = MIB, imported: bool = False
) -> Plan:
    """The image's pieces, with the largest right panel that stays within its certificate.

    Only an `imported` image, which someone else made, may have idle lanes.
    """
    if expression.system != INT32 or len(expression.stacking.shape) != 2:
        raise TilewrightError(
            "`schedule: striped` writes a machine image, which holds one int32 product of two matrices. "
            "Use `schedule: grid` for other number systems, vectors and stacks."
        )
    operands = Operands.of(expression)
    image = derive_image(operands.left, operands.right, memory, io_bytes, lanes)
    certificate = image["resource_certificate"]
    if (pieces := certificate["piece_count"]) < lanes and not imported:
        raise TilewrightError(
            f"{operands.shape[0]} rows on {lanes} lanes make only {pieces} pieces, and other readers of the "
            f"image may refuse an idle lane. Set `lanes: {pieces}`."
        )
    (_, depth, columns), element = operands.shape, operands.sums.itemsize
    rows, peak = certificate["rows_per_piece"], certificate["certified_managed_peak_bytes"]
    room = peak - fixed_bytes(operands, io_bytes) - KEY_BYTES * pieces - element * rows * (depth + columns)
    workspace = least_workspace(operands)
    lanes = min(lanes, (room - _LEAST_PANEL_BYTES) // (workspace + LANE_RESERVE))
    panel = min(room - lanes * (workspace + LANE_RESERVE), _MAX_PANEL_BYTES) // element
    panel_depth = max(1, min(depth, panel // columns))
    tiling = Tiling(operands, rows, depth, columns, depth, panel_depth, min(columns, panel))
    read_bound = min(tiling.read_bound, certificate["primary_authenticated_input_bytes_upper_bound"])
    return Plan("striped", memory, tiling, lanes, lanes * workspace, peak, read_bound, image=image)
