"""Where a product's config names its inputs."""

from typing import Any

SCALE, RESULT_ZERO = "requantize.scale", "requantize.zero_point"
MULTIPLIER, SHIFT = "requantize.multiplier", "requantize.shift"
THREE_SCALES = ("requantize.left_scale", "requantize.right_scale", "requantize.output_scale")
# The ways to give the scale.
SCALE_FORMS = ((SCALE,), (MULTIPLIER, SHIFT), THREE_SCALES)
OPERAND_KEYS = ("left", "right")
MATRIX_KEYS = (*OPERAND_KEYS, "claimed", "matrix")  # The last is a power's.
OFFSET_KEYS = ("left.zero_point", "right.zero_point", "bias")
# Each is a number, or has one for each row, column or matrix.
PARAMETER_KEYS = (*OFFSET_KEYS, SCALE, MULTIPLIER, SHIFT, *THREE_SCALES, RESULT_ZERO)

SPARSE_ADVICE = "Set `result: sparse` (--sparse, or --output NAME.npz)."

# These formats are written for a product's inputs too, with the stems below.
DEVICE_EXPORTS = ("hex", "raw")
EXPORTED_INPUTS = {key.replace(".", "_"): key for key in ("left", "right", *OFFSET_KEYS)}
EXPORTED_SCALING = ("multiplier", "shift", "zero_point", "scale")


def sources_of(config: dict[str, Any]) -> dict[str, Any]:
    """What the config gives for each input, by dotted key. The operands come first."""
    found = {}
    for key in (*MATRIX_KEYS, *PARAMETER_KEYS):
        outer, _, inner = key.rpartition(".")
        holder = config.get(outer) if outer else config
        if isinstance(holder, dict) and inner in holder:
            found[key] = holder[inner]
    return found


def reading_options(source: Any) -> Any:
    """A source without what says where it is. A number stays as it is."""
    if isinstance(source, dict):
        return {key: value for key, value in source.items() if key not in ("path", "job", "zero_point")}
    return {} if isinstance(source, str) else source
