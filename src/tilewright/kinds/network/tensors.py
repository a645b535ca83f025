"""A model's inputs and a device's dumps, from files or arrays."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate
from math import prod
from operator import mul
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.arithmetic.elements import I64
from tilewright.arithmetic.stacking import worded_shape
from tilewright.arithmetic.systems import number_system
from tilewright.arithmetic.validation import SystemValidator
from tilewright.errors import TilewrightError
from tilewright.formats.matrices.matrix import AMPLE_MEMORY, open_matrix
from tilewright.formats.matrices.source import Expected, MatrixSource, element_place
from tilewright.formats.matrices.validation import Place
from tilewright.formats.models.tflite import Tensor
from tilewright.formats.npy import gather
from tilewright.networks.model import NUMBER_TYPES, Network
from tilewright.networks.node import Array

_DUMP_NAME = re.compile(r"([0-9]+)(?:_([0-9]+))?\.\w+(?:\.(?:gz|zstd?))?", re.IGNORECASE)
_WORD_SUFFIXES = {".hex", ".mem", ".memh", ".vmem", ".memb"}
_BIT_SUFFIXES = {*_WORD_SUFFIXES, ".raw", ".bin"}


@dataclass(frozen=True)
class Given:
    """A user's values for a tensor, in its shape. Integers are int64, and may lie outside its type."""

    name: str
    values: Array
    undefined: Array
    notes: tuple[str, ...] = ()

    def checked(self, tensor: Tensor) -> Array:
        """In the tensor's own type, which must hold them all."""
        values = self.values.astype(tensor.type_name)
        if (is_bad := (values != self.values) | self.undefined).any():
            index = int(is_bad.argmax())
            value = "an undefined word" if self.undefined.flat[index] else self.values.flat[index]
            raise TilewrightError(
                f"{_place(self.name, values.shape, index)}: {value} is not a value of {tensor.type_name}. "
                + _remedy(tensor)
            )
        return values


@dataclass(frozen=True)
class _Validator:
    """Floats are rounded to float32, as a runtime's caller would."""

    dtype: np.dtype[Any]
    remedy: str

    def validate(self, values: Array, place: Place) -> Array:
        if self.dtype.kind == "f":
            with np.errstate(over="ignore"):
                return values.astype(self.dtype)
        if values.dtype.kind == "f" and (has_fraction := values != np.trunc(values)).any():
            index = int(has_fraction.argmax())
            raise TilewrightError(
                f"{place(index)}: {values.flat[index]} is not a whole number. {self.remedy}"
            )
        return SystemValidator(number_system("int64", None)).validate(values, place)


def read_tensor(
    source: Path | Array, tensor: Tensor, words_per_line: int, name: str, /, **options: Any
) -> Given:
    """`name` is what messages call an array. A hex or raw file with no `dtype` holds a float's bits."""
    name = str(source) if isinstance(source, Path) else name
    if tensor.type_name not in NUMBER_TYPES:
        raise TilewrightError(
            f"{name}: is for a tensor of type {tensor.type_name}, which cannot be read. Remove it."
        )
    is_real = tensor.type_name == "float32"
    suffixes = {suffix.lower() for suffix in source.suffixes[-2:]} if isinstance(source, Path) else set()
    if "format" in options:
        suffixes = {f".{options['format']}"}
    as_bits = is_real and bool(suffixes & _BIT_SUFFIXES) and "dtype" not in options
    validator = _Validator(np.dtype(np.float32) if is_real and not as_bits else I64, _remedy(tensor))
    undefined, notes = np.zeros(tensor.shape, bool), tuple[str, ...]()
    if isinstance(source, Path):
        expected = Expected(tensor.shape or (1,), np.dtype("int32" if is_real else tensor.type_name))
        options.setdefault("words_per_line", words_per_line if suffixes & _WORD_SUFFIXES else 1)
        matrix = MatrixSource(str(source), **options)
        with open_matrix(matrix, None, AMPLE_MEMORY, validator, expected) as stream:
            _check_shape(stream.array_shape, name, tensor)
            values = gather(tensor.shape, stream.pieces, validator.dtype)
            if stream.undefined:
                undefined = gather(tensor.shape, stream.undefined, bool)
        notes = tuple(f"{source.name}: {note}" for note in stream.notes)
    else:
        _check_shape(source.shape, name, tensor)
        values = validator.validate(source, lambda index: _place(name, source.shape, index)).reshape(
            tensor.shape
        )
    return Given(name, values.astype(np.int32).view(np.float32) if as_bits else values, undefined, notes)


def noise_inputs(network: Network) -> list[Array]:
    """Uniform over each input's type. A float input spans the range that it is quantized to."""
    random = np.random.RandomState(0)  # Its stream is the same in every version of NumPy.
    inputs: list[Array] = []
    for number, tensor in zip(network.inputs, network.input_tensors, strict=True):
        if tensor.type_name not in NUMBER_TYPES or tensor.type_name == "float32":
            readers = (each for each in network.layers if each.kind == "QUANTIZE" and number in each.reads)
            low, high = next((_real_range(each.node.output) for each in readers), (-1, 1))
            inputs.append(random.uniform(low, high, tensor.shape).astype(np.float32))
        else:
            span = np.iinfo(tensor.type_name)
            inputs.append(random.randint(span.min, span.max + 1, tensor.shape, np.int64).astype(span.dtype))
    return inputs


def dump_files(folder: Path) -> tuple[dict[tuple[int, int], Path], list[str]]:
    """The dumps by their layers and the positions of their outputs, and the names of all else."""
    if not folder.is_dir():
        raise TilewrightError(f"{folder}: is not a folder. Give the one that holds the dumps, such as 7.npy.")
    dumps: dict[tuple[int, int], Path] = {}
    others = []
    for path in sorted(folder.iterdir()):
        if match := _DUMP_NAME.fullmatch(path.name):
            if (other := dumps.setdefault((int(match[1]), int(match[2] or 0)), path)) != path:
                raise TilewrightError(
                    f"{path}: is a dump of the same layer as {other.name}. Remove one of them."
                )
        elif not path.name.startswith(".") and (not path.is_dir() or any(path.iterdir())):
            others.append(path.name + "/" * path.is_dir())
    if not dumps:
        raise TilewrightError(
            f"{folder}: holds no dumps. Name each by its operator's index, as in 7.npy, 008.hex or 9.raw."
        )
    return dumps, others


def read_dumps(
    network: Network, sources: Mapping[tuple[int, int], Path | Array], words_per_line: int, /, **options: Any
) -> dict[int, Given]:
    """By the numbers of their tensors."""
    dumps, layers = {}, network.layers
    for (index, position), source in sources.items():
        name = str(source) if isinstance(source, Path) else f"dumps[{index}]"
        if index not in range(len(layers)):
            raise TilewrightError(
                f"{name}: there is no layer {index!r}. Number the dumps from 0 to {len(layers) - 1}."
            )
        if position >= len(layers[index].writes):
            raise TilewrightError(
                f"{name}: layer {index} ({layers[index].kind}) has no such output. Remove it."
            )
        number = layers[index].writes[position]
        dumps[number] = read_tensor(source, network.file.tensors[number], words_per_line, name, **options)
    return dumps


def _check_shape(shape: tuple[int, ...], name: str, tensor: Tensor) -> None:
    """Neighbouring axes may be merged, as in a table of pixels by channels, since that keeps the order."""
    if prod(shape) != tensor.elements or not {*accumulate(shape, mul)} <= {1, *accumulate(tensor.shape, mul)}:
        # A flat tensor, on the other hand, may come in any shape.
        if prod(shape) == tensor.elements == max(tensor.shape):
            return
        is_moved = prod(shape) == tensor.elements
        raise TilewrightError(
            f"{name}: is {worded_shape(shape)}, but the model's tensor is {worded_shape(tensor.shape)}. "
            + (
                "Transpose it, so that channels come last."
                if is_moved
                else "Check that it is the right file."
            )
        )


def _remedy(tensor: Tensor) -> str:
    if not (tensor.scales and tensor.zero_points):
        return "Check that it is the right file."
    formula = f"round(x / {tensor.scales[0]:.9g}) + {tensor.zero_points[0]}".replace("+ -", "− ")
    return f"Give {tensor.type_name} values: a real x is {formula}."


def _place(name: str, shape: tuple[int, ...], index: int) -> str:
    return f"{name}, {element_place(*map(int, np.unravel_index(index, shape)))}"


def _real_range(tensor: Tensor) -> tuple[float, float]:
    span, zero = np.iinfo(tensor.type_name), (*tensor.zero_points, 0)[0]
    return (span.min - zero) * tensor.scales[0], (span.max - zero) * tensor.scales[0]
