"""One operator as the file states it, and the rule that is made of it."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilewright.arithmetic.convolution import Convolution
from tilewright.arithmetic.layer import Rounding
from tilewright.arithmetic.rounding import fixed_point
from tilewright.formats.models.flatbuffer import DamagedError
from tilewright.formats.models.tflite import Operator, Tensor, TfliteFile
from tilewright.formats.models.tflite_options import ACTIVATIONS
from tilewright.formats.models.tflite_values import constant_values

Array = NDArray[Any]
Runtime = Literal["tflite-micro", "litert-reference"]

QUANTIZED = ("int8", "uint8", "int16")
_ACTIVATION_RANGES = {"RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}


class UnsupportedError(Exception):
    """A sound operator for which there is no rule. The message says what it has that the rules lack."""


@dataclass(frozen=True)
class Rule:
    """`how` makes the output of the operator's first `arity` inputs, or of all if that is None.

    `parameters` are what a device is loaded with.
    """

    how: Callable[..., Array] | Convolution
    arity: int | None = 1
    rounding: Rounding | None = None
    parameters: dict[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class Node:
    """`rounding` replaces the runtime's own."""

    file: TfliteFile
    operator: Operator
    runtime: Runtime
    rounding: Rounding | None = None

    @property
    def options(self) -> dict[str, Any]:
        return self.operator.options

    @property
    def is_micro(self) -> bool:
        return self.runtime == "tflite-micro"

    @property
    def output(self) -> Tensor:
        return self.file.tensors[self.operator.outputs[0]]

    def has_input(self, position: int) -> bool:
        return position < len(self.operator.inputs) and self.operator.inputs[position] is not None

    def input(self, position: int = 0) -> Tensor:
        if (number := self.operator.inputs[position]) is None:
            raise DamagedError(f"it lacks input {position}")
        return self.file.tensors[number]

    def constant(self, position: int, noun: str) -> Array:
        tensor = self.input(position)
        if tensor.is_sparse or not tensor.is_constant:
            raise UnsupportedError(f"{'sparse' if tensor.is_sparse else 'computed'} {noun}")
        return constant_values(self.file, tensor)

    def limits(self) -> tuple[int, int]:
        """The least and the greatest output, after the fused activation."""
        output, code = self.output, self.options.get("fused_activation_function", 0)
        least, greatest = int(np.iinfo(output.type_name).min), int(np.iinfo(output.type_name).max)
        if not code:
            return least, greatest
        if ACTIVATIONS[code] not in _ACTIVATION_RANGES:
            raise UnsupportedError(f"a fused {ACTIVATIONS[code]}")
        scale, zero = quantization(output)
        low, high = (quantize(_ACTIVATION_RANGES[ACTIVATIONS[code]], scale) + zero).clip(least, greatest)
        return int(low), int(high)


def require_type(tensor: Tensor, types: Collection[str], noun: str = "values") -> None:
    if tensor.type_name not in types:
        raise UnsupportedError(f"{tensor.type_name} {noun}")


def checked_scales(tensor: Tensor) -> tuple[float, ...]:
    if not tensor.scales:
        raise UnsupportedError(f"{tensor.type_name} values that have no scale")
    if not all(0 <= scale < math.inf for scale in tensor.scales):
        raise DamagedError(f"the tensor {tensor.name} has a scale that is negative or not finite")
    return tensor.scales


def quantization(tensor: Tensor, types: Collection[str] = QUANTIZED) -> tuple[float, int]:
    """An activation's scale and zero point."""
    require_type(tensor, types)
    if len(checked_scales(tensor)) > 1:
        raise UnsupportedError("a scale for each channel of an activation")
    scale, zero, span = tensor.scales[0], (*tensor.zero_points, 0)[0], np.iinfo(tensor.type_name)
    if not (scale and span.min <= zero <= span.max):
        raise DamagedError(f"the tensor {tensor.name} has the scale {scale} and the zero point {zero}")
    return scale, zero


def quantize(reals: ArrayLike, scale: float) -> NDArray[np.float64]:
    """Divided in float32, and rounded with ties away from zero."""
    with np.errstate(over="ignore", under="ignore"):
        return round_away(np.asarray(reals, np.float32) / np.float32(scale))


def round_away(values: Array) -> NDArray[np.float64]:
    """For float32 values, to which a half is added exactly."""
    return np.asarray(np.trunc(values.astype(np.float64) + np.copysign(0.5, values)))


def integer_scales(scales: ArrayLike) -> dict[str, Array]:
    return named_integers(*fixed_point(scales))


def named_integers(multiplier: ArrayLike, shift: ArrayLike) -> dict[str, Array]:
    return {"multiplier": np.array(multiplier, np.int32, ndmin=1), "shift": np.array(shift, np.int8, ndmin=1)}
