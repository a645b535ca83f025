"""Which numbers count as int32 values."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.admission import Place
from tilewright.formats.matrices.source import element_place as element_place

INT32_MIN = -(1 << 31)
INT32_MAX = (1 << 31) - 1


def is_taken_modulo(dtype: np.dtype[Any]) -> bool:
    """uint32 is the same ring as int32, so its bits are kept."""
    return dtype.kind == "u" and dtype.itemsize == 4


def check_dtype(dtype: np.dtype[Any], name: str) -> None:
    if dtype.kind not in "biuf":
        raise TilewrightError(f"{name}: holds values of type {dtype}. Give an array of integers.")


def unfit_value(name: str, place: str, value: object) -> TilewrightError:
    return TilewrightError(
        f"{name}, {place}: {value} is not a whole number from {INT32_MIN} to {INT32_MAX}. "
        "Round or rescale the data first."
    )


class Int32:
    dtype = np.dtype("<i4")

    def admit(self, values: NDArray[Any], place: Place) -> NDArray[Any]:
        if (index := first_unfit(values)) is not None:
            raise unfit_value(*place(index).split(", ", 1), value=values[index])  # type: ignore[misc]
        return values.astype(np.int32, copy=False)


def first_unfit(values: NDArray[Any]) -> int | None:
    """The row-major index of the first value that int32 cannot hold."""
    if values.size == 0 or np.can_cast(values.dtype, np.int32) or is_taken_modulo(values.dtype):
        return None
    if values.dtype.kind == "f":
        # float64 limits, since a narrower float would round them.
        fits = (values >= np.float64(INT32_MIN)) & (values <= np.float64(INT32_MAX))
        fits &= values == np.trunc(values)
    else:
        fits = (values >= INT32_MIN) & (values <= INT32_MAX)
    return None if fits.all() else int(fits.argmin())


def to_int32(matrix: NDArray[Any], name: str, origin: tuple[int, int] = (0, 0)) -> NDArray[np.int32]:
    """The same values as int32, never rounded. `origin` is where `matrix` lies in the one called `name`."""
    check_dtype(matrix.dtype, name)
    if (index := first_unfit(matrix)) is not None:
        row, column = divmod(index, matrix.shape[1])
        raise unfit_value(name, element_place(origin[0] + row, origin[1] + column), matrix[row, column])
    return matrix.astype(np.int32, copy=False)
