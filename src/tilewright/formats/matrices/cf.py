"""The CF attributes, by which netCDF and zarr arrays mark unsigned, missing and packed values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.validation import Place, Validator

_UNPACKED = "with `scale_factor` and `add_offset` applied"


class CfDecoder:
    """A validator that hands `validator` the values that stored ones stand for.

    `default_fill` is what netCDF leaves in cells that were never written, if there is no `_FillValue`.
    """

    def __init__(
        self, validator: Validator, stored: np.dtype[Any], attributes: Mapping[str, Any], default_fill: Any
    ) -> None:
        self._validator, self._attributes = validator, attributes
        self.dtype = validator.dtype
        self._stored = self._meant = stored
        kind = {"true": "u", "false": "i"}.get(text_of(attributes.get("_Unsigned")).lower())
        if kind and stored.kind in "iu":
            self._meant = np.dtype(f"{kind}{stored.itemsize}")
        self._missing = [*self._numbers("_FillValue"), *self._numbers("missing_value")]
        # In 16 bits the default is a likely value too, and in 8 bits netCDF gives it no meaning.
        self._doubtful = None
        if default_fill and "_FillValue" not in attributes:
            if stored.itemsize > 2:
                self._missing.append(default_fill)
            elif stored.itemsize == 2:
                self._doubtful = default_fill
        bounds = self._numbers("valid_range")
        self._least = bounds[:1] or self._numbers("valid_min")
        self._greatest = bounds[1:] or self._numbers("valid_max")
        self._scale = float(np.asarray(attributes.get("scale_factor", 1)).item())
        self._offset = float(np.asarray(attributes.get("add_offset", 0)).item())
        self._is_packed = (self._scale, self._offset) != (1, 0)
        self.notes = [f"it was read {_UNPACKED}"] if self._is_packed else []

    def _numbers(self, key: str) -> list[Any]:
        """An attribute that is compared with the values, and so is read as they are."""
        numbers = np.ravel(self._attributes.get(key, ()))
        if self._stored.kind == "f" or self._meant != self._stored:
            numbers = numbers.astype(self._meant)
        return list(numbers if numbers.dtype.kind in "iuf" else numbers.astype(float))

    def validate(self, values: NDArray[Any], place: Place) -> NDArray[Any]:
        if self._doubtful and (values == self._doubtful).any():
            self.notes.append(
                f"{self._doubtful} was read as a value, but netCDF also fills empty cells with it"
            )
            self._doubtful = None
        values = values.astype(self._meant, copy=False)
        tests = [values == marker for marker in self._missing]
        tests += [values < bound for bound in self._least] + [values > bound for bound in self._greatest]
        if tests and (is_missing := np.any(tests, axis=0)).any():
            index = int(is_missing.argmax())
            raise TilewrightError(
                f"{place(index)}: is missing, as the array's `_FillValue`, `missing_value` or valid range "
                f"says of {values[index]}. Fill it in, or correct that attribute."
            )
        if not self._is_packed:
            return self._validator.validate(values, place)
        unpacked = values.astype(np.float64) * self._scale + self._offset
        return self._validator.validate(unpacked, lambda index: f"{place(index)}, {_UNPACKED}")


def text_of(attribute: object) -> str:
    return attribute.decode(errors="replace") if isinstance(attribute, bytes) else str(attribute)
