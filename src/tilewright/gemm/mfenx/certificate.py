"""The resource certificate of an MFENX Local v2 image. The formulas and limits are that format's."""

from tilewright.errors import TilewrightError
from tilewright.formats.units import KIB, MIB
from tilewright.gemm.blocks import ceil_div
from tilewright.gemm.plan import budget_too_small
from tilewright.store.manifest import MAX_CHUNK_BYTES, TensorManifest

_MAX_LANES = 64
_MAX_PIECES = 4096
_MAX_CHUNKS = 16384
_USE_GRID = "Use `schedule: grid`, which has no such limit."


def derive_certificate(
    left: TensorManifest, right: TensorManifest, memory: int, io: int, lanes: int
) -> dict[str, int]:
    """The certificate for a budget, an I/O size and a lane count, with its fields in schema order."""
    rows, depth, columns = (*left.shape, right.shape[1])
    left_bytes, right_bytes, output_bytes = left.byte_length, right.byte_length, 4 * rows * columns
    _check_limits(left, right, memory, io, lanes)

    panel = min(columns, io // 4)
    caches = left.chunk_bytes + right.chunk_bytes
    input_manifests = 8192 + sum(4 * len(m.encode()) + 128 * len(m.chunk_digests) for m in (left, right))
    output_manifest = 896 * ceil_div(output_bytes, io) + 16384
    run_fixed = caches + 2 * io + 8 * panel + input_manifests
    check_fixed = caches + 4 * io + 12 * panel + input_manifests + output_manifest
    reserve = 4 * MIB + lanes * (MIB + 64 * KIB)
    row_bytes = 4 * (depth + columns)

    least = reserve + lanes * (check_fixed + ceil_div(rows, _MAX_PIECES) * row_bytes)
    if memory < least:
        raise budget_too_small(memory, least, ", take fewer lanes, or use `schedule: grid`")
    piece_rows = min(((memory - reserve) // lanes - check_fixed) // row_bytes, ceil_div(rows, lanes))
    pieces = ceil_div(rows, piece_rows)
    piece_bytes = 4 * piece_rows * columns
    run_bytes = run_fixed + piece_rows * row_bytes
    check_peak = reserve + lanes * (check_fixed + piece_rows * row_bytes)
    requested = left_bytes + right_bytes * pieces
    hashed = min(left_bytes + 2 * (left.chunk_bytes - 1) * pieces, left_bytes * pieces) + right_bytes * pieces
    return {
        "schema_version": 5,
        "max_managed_bytes": memory,
        "max_io_bytes": io,
        "lanes": lanes,
        "piece_count": pieces,
        "rows_per_piece": piece_rows,
        "panel_elements": panel,
        "input_caches_per_lane_bytes": caches,
        "output_piece_bytes_per_lane": piece_bytes,
        "left_piece_bytes_per_lane": 4 * piece_rows * depth,
        "right_panel_bytes_per_lane": 4 * panel,
        "panel_decode_bytes_per_lane": 4 * panel,
        "primary_authenticated_range_staging_bytes_per_lane": 2 * io,
        "primary_manifest_working_set_bytes_per_lane": input_manifests,
        "managed_bytes_per_lane": run_bytes,
        "coordinator_base_reserve_bytes": 2 * MIB,
        "piece_metadata_reserve_bytes": 2 * MIB,
        "lane_stack_bytes": MIB,
        "lane_control_reserve_bytes": 64 * KIB,
        "aggregate_execution_peak_bytes": reserve + lanes * run_bytes,
        "finalization_peak_bytes": 4 * MIB + 2 * io + output_manifest,
        "verification_peak_bytes": check_peak,
        "certified_managed_peak_bytes": check_peak,
        "retained_input_storage_bytes": left_bytes + right_bytes,
        "retained_output_storage_bytes": output_bytes,
        "primary_requested_input_bytes_upper_bound": requested,
        "primary_authenticated_input_bytes_upper_bound": hashed,
        "verification_requested_input_bytes_upper_bound": requested,
        "verification_authenticated_input_bytes_upper_bound": hashed,
        "verification_requested_output_bytes": output_bytes,
        "verification_authenticated_output_bytes_upper_bound": min(
            output_bytes + 2 * (io - 1) * pieces, output_bytes * pieces, output_bytes * lanes
        ),
        "verification_chunk_caches_per_lane_bytes": caches + io,
        "verification_authenticated_range_staging_bytes_per_lane": 3 * io,
        "verification_manifest_working_set_bytes_per_lane": input_manifests + output_manifest,
        "checkpoint_temporary_piece_storage_upper_bound_bytes": piece_bytes * lanes,
        "checkpoint_temporary_json_storage_upper_bound_bytes": 64 * KIB + KIB * lanes,
        "retained_checkpoint_storage_upper_bound_bytes": (
            output_bytes + piece_bytes * lanes + 128 * KIB + KIB * (pieces + lanes)
        ),
    }


def _check_limits(left: TensorManifest, right: TensorManifest, memory: int, io: int, lanes: int) -> None:
    rows, columns = left.shape[0], right.shape[1]
    most_lanes = min(_MAX_LANES, rows)
    if not 1 <= lanes <= most_lanes:
        raise TilewrightError(
            f"`lanes` is {lanes}, but a striped job has at most {_MAX_LANES} and at most one for each row. "
            f"Give a number from 1 to {most_lanes}."
        )
    if memory >= 1 << 64:
        raise TilewrightError("An image holds its budget in 64 bits. Give a smaller `memory`.")
    least_io = max(4, left.chunk_bytes, right.chunk_bytes)
    if not least_io <= io <= MAX_CHUNK_BYTES:
        raise TilewrightError(f"The I/O size is {io}. Give one from {least_io} to {MAX_CHUNK_BYTES} bytes.")
    chunks = max(len(left.chunk_digests), len(right.chunk_digests), ceil_div(4 * rows * columns, io))
    if chunks > _MAX_CHUNKS:
        raise TilewrightError(
            f"A matrix of this job has {chunks} chunks, and an image allows {_MAX_CHUNKS}. {_USE_GRID}"
        )
