"""Short lists of numbers with one for each row or column, such as zero points, a bias or scales."""

import sys
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.matrix import AMPLE_MEMORY, read_stream
from tilewright.formats.matrices.reading import Reading
from tilewright.formats.matrices.source import MatrixSource
from tilewright.formats.matrices.validation import Place, Validator
from tilewright.formats.npy import gather, shape_text
from tilewright.formats.numerals import show

_MAX_LENGTH = 1 << 27


class Vector(NamedTuple):
    """`values` have the file's own shape. `notes` and `word` are those of its stream."""

    values: NDArray[Any]
    notes: tuple[str, ...] = ()
    word: str | None = None


def read_vector(source: MatrixSource, validator: Validator) -> Vector:
    reading = Reading(source, validator, AMPLE_MEMORY, flat=True)
    with reading.closing:
        stream = read_stream(reading)
        if prod(stream.array_shape) > _MAX_LENGTH:
            raise TilewrightError(
                f"{source.name}: has {shape_text(stream.array_shape)} values. Give at most 2^27."
            )
        values = gather(stream.array_shape or (1,), stream.pieces, validator.dtype)
    return Vector(values, tuple(stream.notes), stream.word)


class Floats:
    """The validator of finite real numbers."""

    dtype = np.dtype(np.float64)

    def validate(self, values: NDArray[Any], place: Place) -> NDArray[Any]:
        is_finite = np.abs(values) <= sys.float_info.max if values.dtype == object else np.isfinite(values)
        if not is_finite.all():
            index = int(is_finite.argmin())
            raise TilewrightError(
                f"{place(index)}: {show(values.item(index))} is not a finite number. Correct it."
            )
        return values.astype(self.dtype)
