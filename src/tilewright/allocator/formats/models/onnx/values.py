"""What is known of an ONNX value without running the model."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

# Shapes are computed with small tensors. No larger one's elements are kept.
MOST_ELEMENTS = 1024
_PACKED_BITS = {"INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4, "INT2": 2, "UINT2": 2}


@dataclass(frozen=True, eq=False)
class Interval:
    """A number that only a run decides. Wherever the same object stands, it is the same number."""

    low: Any
    high: Any

    def __str__(self) -> str:
        return f"up to {self.high}"


# A string is a length with no known bound: its symbol, or "?".
Side = int | Interval | str


@dataclass(frozen=True)
class Value:
    """`sides` is None if not even the rank is known.

    A small tensor may have `data`, a TensorProto, or else `intervals`, an array of numbers and `Interval`s.
    `withheld` says why it has neither, although the file seems to give its elements.
    """

    element_type: int = TensorProto.UNDEFINED
    sides: tuple[Side, ...] | None = None
    data: Any = None
    intervals: Any = None
    withheld: str | None = None
    kind: str = "tensor"

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The largest that it can have."""
        if self.sides is None or any(isinstance(side, str) for side in self.sides):
            return None
        return tuple(map(high, self.sides))

    @property
    def is_bounded(self) -> bool:
        return any(isinstance(side, Interval) for side in self.sides or ())

    @property
    def size(self) -> int | None:
        if self.shape is None or self.element_type in (TensorProto.UNDEFINED, TensorProto.STRING):
            return None
        bits = _PACKED_BITS.get(TensorProto.DataType.Name(self.element_type))
        bits = bits or 8 * helper.tensor_dtype_to_np_dtype(self.element_type).itemsize
        return -(-math.prod(self.shape) * bits // 8)

    @property
    def elements(self) -> list[Any] | None:
        """Flattened, each a number or an `Interval`."""
        array = self.intervals if self.data is None else numpy_helper.to_array(self.data)
        return None if array is None else list(array.ravel().tolist())

    def shown(self) -> str:
        return f"[{', '.join(map(str, self.sides or ()))}]"


UNKNOWN = Value()


def low(number: Any) -> Any:
    return number.low if isinstance(number, Interval) else number


def high(number: Any) -> Any:
    return number.high if isinstance(number, Interval) else number


def between(least: Any, most: Any) -> Any:
    return most if least == most else Interval(least, most)


def total(sides: Sequence[Any]) -> Any:
    return between(sum(map(low, sides)), sum(map(high, sides)))


def product(sides: Iterable[Any]) -> Any:
    factors = [side for side in sides if side != 1]
    if len(factors) == 1:
        return factors[0]
    return between(math.prod(map(low, factors)), math.prod(map(high, factors)))


def either(values: Sequence[Value]) -> Value:
    """What holds for each of these, as for the output of an `If` whose branch only a run decides."""
    first = values[0]
    if len(values) == 1 or first.kind != "tensor":
        return first
    if any(value.shape is None for value in values) or len({len(value.sides or ()) for value in values}) > 1:
        return Value(first.element_type)
    sides = (
        axis[0] if len(set(axis)) == 1 else Interval(min(map(low, axis)), max(map(high, axis)))
        for axis in zip(*(value.sides or () for value in values), strict=True)
    )
    return Value(first.element_type, tuple(sides))


def of_type(proto: Any) -> Value:
    kind = (proto.WhichOneof("value") or "tensor_type").removesuffix("_type")
    if kind != "tensor" or not proto.tensor_type.HasField("shape"):
        return Value(proto.tensor_type.elem_type, kind=kind)
    sides = (
        side.dim_value if side.HasField("dim_value") and side.dim_value >= 0 else str(side.dim_param) or "?"
        for side in proto.tensor_type.shape.dim
    )
    return Value(proto.tensor_type.elem_type, tuple(sides))


def of_tensor(tensor: Any) -> Value:
    if min(tensor.dims, default=0) < 0:
        raise ValueError(f"{tensor.name} has a negative length")
    is_small = math.prod(tensor.dims) <= MOST_ELEMENTS
    return Value(tensor.data_type, tuple(tensor.dims), tensor if is_small else None)


def of_elements(element_type: int, shape: Sequence[int], elements: Sequence[Any]) -> Value:
    if any(isinstance(each, Interval) for each in elements):
        return Value(element_type, tuple(shape), intervals=np.array(elements, object).reshape(shape))
    array = np.array(elements, helper.tensor_dtype_to_np_dtype(element_type)).reshape(shape)
    return of_tensor(numpy_helper.from_array(array))
