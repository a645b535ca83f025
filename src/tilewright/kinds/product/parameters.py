"""A layer's zero points, bias and scales: from numbers and files to stored tables, and on to a `Layer`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from math import prod

import numpy as np

from tilewright.arithmetic.corners import Corners
from tilewright.arithmetic.elements import I64, Elements, is_wide
from tilewright.arithmetic.layer import SHIFTS, ZERO, Layer, Parameter, Requantization
from tilewright.arithmetic.rounding import combined_scale, real_scale
from tilewright.arithmetic.stacking import Stacking
from tilewright.arithmetic.systems import INT64
from tilewright.arithmetic.validation import SystemValidator, with_validator
from tilewright.errors import TilewrightError
from tilewright.formats.matrices.source import (
    MatrixSource,
    MatrixStream,
    Shape,
    checked_shape,
    element_place,
    transposed,
)
from tilewright.formats.matrices.validation import Validator
from tilewright.formats.matrices.vectors import Floats, Vector, read_vector
from tilewright.formats.npy import gather, shape_text
from tilewright.formats.words import Word
from tilewright.kinds.product.settings import Multiplying, Requantize
from tilewright.kinds.product.sources import (
    MULTIPLIER,
    OFFSET_KEYS,
    RESULT_ZERO,
    SCALE,
    SHIFT,
    THREE_SCALES,
)
from tilewright.store.tensors import Tensor

_LARGEST_SCALE = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class ParameterInput:
    """`table` has one row, or one for each matrix of a stack. Scales are the bits of float64 values."""

    table: Elements
    notes: tuple[str, ...] = ()
    word: str | None = None
    validator: SystemValidator = field(default_factory=SystemValidator)


def read_parameter(
    key: str, given: MatrixSource | float, stacking: Stacking, settings: Multiplying
) -> ParameterInput:
    name = given.name if isinstance(given, MatrixSource) else f"`{key}`"

    def read(validator: Validator) -> Vector:
        if isinstance(given, MatrixSource):
            return read_vector(given, validator)
        return Vector(validator.validate(np.array([given], object), lambda _: name))

    def require(is_valid: Elements, problem: str) -> None:
        if not is_valid.all():
            index = int(is_valid.argmin())
            place = f"{name}, {element_place(index)}" if is_valid.size > 1 else name
            raise TilewrightError(f"{place}: {vector.values.flat[index]} {problem}.")

    if key in (SCALE, *THREE_SCALES):
        vector = read(Floats())
        table = _as_table(key, name, vector.values, stacking)
        is_scale = (vector.values > 0) & (vector.values <= _LARGEST_SCALE)
        require(is_scale, "is not a scale. Give a positive number that float32 holds")
        return ParameterInput(table.view(I64), vector.notes)
    vector, validator = with_validator(settings.system if key in OFFSET_KEYS else INT64, read)
    if is_wide(vector.values.dtype) and not validator.system.has_wide_residues:
        raise TilewrightError(f"{name}: is over 64 bits wide. Give values that int64 holds.")
    if key not in OFFSET_KEYS and settings.requantize:
        (least, greatest), remark = {
            MULTIPLIER: ((0, 2**31 - 1), ""),
            SHIFT: ((SHIFTS[0], SHIFTS[-1]), ": the scale is multiplier·2^(shift − 31)"),
            RESULT_ZERO: (Word.named(settings.requantize.dtype).limits, ", as `dtype` holds"),
        }[key]
        is_within = (vector.values >= least) & (vector.values <= greatest)
        require(is_within, f"is out of range. Give `{key}` from {least} to {greatest}{remark}")
    return ParameterInput(_as_table(key, name, vector.values, stacking), vector.notes, vector.word, validator)


def _as_table(key: str, name: str, values: Elements, stacking: Stacking) -> Elements:
    """Axes mean what they do in NumPy. Where NumPy would refuse them, the values lie in order."""
    rows, depth, columns = stacking.rows, stacking.depth, stacking.columns
    is_left, is_per_matrix = key == "left.zero_point", key in (THREE_SCALES[0], THREE_SCALES[2])
    stack, applied_to = {
        "left.zero_point": (stacking.left_stack, (rows, depth)),
        "right.zero_point": (stacking.right_stack, (depth, columns)),
    }.get(key, (stacking.stack, (rows, columns)))
    sides = (rows, 1) if is_left else (1, 1 if is_per_matrix else columns)
    length, count = prod(sides), prod(stack)
    if values.ndim > 1 and _broadcasts(values.shape, (*stack, *sides)):
        if is_left or prod(values.shape[:-2]) > 1:
            values = np.broadcast_arrays(values, np.empty((*stack, rows if is_left else 1, 1), "V0"))[0]
        return values.reshape(1 if is_left else prod(values.shape[:-2]), -1)
    is_list = values.size == max(values.shape) and (values.ndim < 3 or stacking.count == 1)
    is_in_order = (is_list or values.shape == (*stack, length)) and not (
        values.ndim > 1 and _broadcasts(values.shape, (*stack, *applied_to))
    )
    each = "matrix" if is_per_matrix else "row of the left" if is_left else "column of the right"
    if values.size > 1 and (is_per_matrix or not is_in_order):
        raise TilewrightError(
            f"{name}: has the shape {shape_text(values.shape)}, but `{key}` has one value for each {each}. "
            f"Give a {'number' if is_per_matrix else 'vector'}, or a shape that broadcasts to "
            f"{shape_text((*stack, *sides))}."
        )
    if values.size not in (1, length, count * length):
        counts = " or ".join(map(str, dict.fromkeys([length, count * length])))
        raise TilewrightError(
            f"{name} has {values.size} values. "
            f"Give `{key}` one value, or one for each {each} matrix ({counts})."
        )
    return values.reshape(1, -1) if is_left or values.size == 1 else values.reshape(-1, length)


def _broadcasts(shape: Shape, target: Shape) -> bool:
    sides = zip_longest(reversed(shape), reversed(target), fillvalue=1)
    return all(side in (1, target_side) for side, target_side in sides)


def layer_bytes(tensors: Mapping[str, Tensor]) -> int:
    """What `load_layer` takes. Parts of a scale that lie along different axes make a larger table."""
    shapes = [tensors[key].shape for key in (MULTIPLIER, SHIFT, *THREE_SCALES) if key in tensors]
    combined = 2 * I64.itemsize * prod(np.broadcast_shapes(*shapes)) if shapes else 0
    return combined + sum(tensor.byte_length for tensor in tensors.values())


def load_layer(tensors: Mapping[str, Tensor], settings: Requantize | None) -> Layer:
    """From the stored tables, by their keys."""
    values = {
        key: gather(tensor.shape[tensor.shape[0] == 1 :], tensor.pieces(), tensor.dtype)
        for key, tensor in tensors.items()
    }
    left_zero, right_zero, bias = (Parameter(values[key]) if key in values else ZERO for key in OFFSET_KEYS)
    return Layer(left_zero, right_zero, bias, _requantization(values, settings) if settings else None)


def _requantization(values: dict[str, Elements], settings: Requantize) -> Requantization:
    shift = None
    if SCALE in values:
        scale = values[SCALE].view("<f8")
    elif MULTIPLIER in values:
        scale = real_scale(values[MULTIPLIER], values[SHIFT])
        shift = Parameter(np.broadcast_to(values[SHIFT], scale.shape))
    else:
        left, right, output = (values[key].view("<f8") for key in THREE_SCALES)
        scale = combined_scale(left, right, output, settings.rounding)
        if not (scale <= _LARGEST_SCALE).all():
            raise TilewrightError("left_scale·right_scale / output_scale is beyond float32. Check all three.")
    clamp = (settings.clamp[0], settings.clamp[1]) if settings.clamp else None
    zero_point = Parameter(values[RESULT_ZERO])
    return Requantization(Parameter(scale), zero_point, settings.dtype, settings.rounding, clamp, shift)


def corners_stream(
    side: str, stacking: Stacking, layer: Layer, settings: Multiplying, validator: Validator
) -> MatrixStream:
    """The `corners` fill of the left or the right operand. Unlike other fills, it depends on the layer."""
    sources = {key: MatrixSource(**settings.sources[key]) for key in ("left", "right")}
    words = {
        key: Word.named(source.dtype if source.fill and source.dtype else "int8")
        for key, source in sources.items()
    }
    source = sources[side]
    shape = checked_shape(source.shape or (), source.name)
    pieces = Corners(stacking, layer, **words).pieces(side)
    validated = (validator.validate(piece, lambda _: source.name) for piece in pieces)
    return MatrixStream(transposed(shape) if source.transpose else shape, validated, word=words[side].name)
