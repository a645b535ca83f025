"""Short lists of numbers with one for each row or column, such as zero points, a bias or scales."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.admission import Place
from tilewright.formats.matrices.matrix import SMALL_READING_BYTES, read_stream
from tilewright.formats.matrices.reading import Reading
from tilewright.formats.matrices.source import MatrixSource
from tilewright.formats.npy import gather, shape_text
from tilewright.formats.numerals import show

_MAX_LENGTH = 1 << 27

Warn = Callable[[str], object]


def read_integers(source: MatrixSource, warn: Warn | None = None) -> NDArray[np.int64]:
    """A number, a vector, one row or one column, in any format. `warn` is told what was skipped."""
    return _read(source, _Unchanged(np.dtype(np.int64), "a whole number of at most 64 bits"), warn)


def read_floats(source: MatrixSource, warn: Warn | None = None) -> NDArray[np.float64]:
    return _read(source, _Unchanged(np.dtype(np.float64), "a finite number"), warn)


@dataclass(frozen=True)
class _Unchanged:
    """Admits the values that `dtype` holds as they are."""

    dtype: np.dtype[Any]
    wording: str

    def admit(self, values: NDArray[Any], place: Place) -> NDArray[Any]:
        with np.errstate(all="ignore"):
            if values.dtype == object:
                values = np.where(fits := np.abs(values) < 1 << 63, values, 0)
                if not fits.all():
                    raise TilewrightError(f"{place(int(fits.argmin()))}: is not {self.wording}. Correct it.")
            admitted = values.astype(self.dtype)
            fits = np.isfinite(admitted) & ((admitted == values) | (self.dtype.kind == "f"))
        if not fits.all():
            index = int(fits.argmin())
            raise TilewrightError(
                f"{place(index)}: {show(values.item(index))} is not {self.wording}. Correct it."
            )
        return admitted


def _read(source: MatrixSource, admission: _Unchanged, warn: Warn | None) -> NDArray[Any]:
    reading = Reading(source, admission, SMALL_READING_BYTES, flat=True)
    with reading.closing:
        stream = read_stream(reading)
        length = prod(stream.array_shape)
        if length != max(stream.array_shape, default=1) or length > _MAX_LENGTH:
            raise TilewrightError(
                f"{source.name}: has {shape_text(stream.array_shape)} values. "
                "Give one row or one column of them, at most 2^27."
            )
        values = gather((length,), stream.pieces, admission.dtype)
    for note in stream.notes:
        if warn is not None:
            warn(note)
    return values
