"""The CF attributes, by which netCDF and zarr arrays mark unsigned, missing and packed values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.validation import Place, Validator

_UNPACKED = "with `scale_factor` and `add_offset` applied"
_MAX_EXACT_FLOAT = 1 << 53


class CfDecoder:
    """A validator that hands `validator` the values that stored ones stand for.

    `default_fill` is what the writer leaves in cells that were never written, if there is no `_FillValue`.
    """

    def __init__(
        self,
        name: str,
        validator: Validator,
        stored: np.dtype[Any],
        attributes: Mapping[str, Any],
        default_fill: Any,
    ) -> None:
        self._validator, self._attributes = validator, attributes
        self.notes: list[str] = []
        self.dtype = validator.dtype
        self._stored = self._meant = stored
        kind = {"true": "u", "false": "i"}.get(text_of(attributes.get("_Unsigned")).lower())
        if kind and stored.kind in "iu":
            self._meant = np.dtype(f"{kind}{stored.itemsize}")
        self._missing = [*self._numbers("_FillValue"), *self._numbers("missing_value")]
        # Zero is a likely value too, as is netCDF's default in 16 bits. In 8 bits that has no meaning.
        self._doubtful = None
        if default_fill is not None and "_FillValue" not in attributes:
            if default_fill == 0 or stored.itemsize == 2:
                self._doubtful = default_fill
            elif stored.itemsize > 2:
                self._missing.append(default_fill)
        bounds = self._numbers("valid_range")
        self._least = bounds[:1] or self._numbers("valid_min")
        self._greatest = bounds[1:] or self._numbers("valid_max")
        try:
            self._scale = float(np.asarray(attributes.get("scale_factor", 1)).item())
            self._offset = float(np.asarray(attributes.get("add_offset", 0)).item())
        except (TypeError, ValueError):
            raise TilewrightError(
                f"{name}: its `scale_factor` or `add_offset` is not one number. Correct or remove it."
            ) from None
        self._is_packed = (self._scale, self._offset) != (1, 0)
        if self._is_packed:
            self.notes.append(f"it was read {_UNPACKED}")

    def _numbers(self, key: str) -> list[Any]:
        """An attribute that is compared with the values, and so is read as they are."""
        numbers = np.ravel(self._attributes.get(key, ()))
        try:
            if self._stored.kind == "f" or self._meant != self._stored:
                numbers = numbers.astype(self._meant)
            return list(numbers if numbers.dtype.kind in "iuf" else numbers.astype(float))
        except (TypeError, ValueError):
            self.notes.append(f"its `{key}` is not a number, and was not applied")
            return []

    def validate(self, values: NDArray[Any], place: Place) -> NDArray[Any]:
        if self._doubtful is not None and (values == self._doubtful).any():
            self.notes.append(f"{self._doubtful} was read as a value, but it also fills empty cells")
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
        scaled = values.astype(np.float64) * self._scale
        unpacked = scaled + self._offset
        if (is_large := np.abs([values, scaled, unpacked]).max(axis=0) >= _MAX_EXACT_FLOAT).any():
            raise TilewrightError(
                f"{place(int(is_large.argmax()))}, {_UNPACKED}: reaches 2^53, where floats round. "
                "Save the values as integers, without those attributes."
            )
        return self._validator.validate(unpacked, lambda index: f"{place(index)}, {_UNPACKED}")


def text_of(attribute: object) -> str:
    return attribute.decode(errors="replace") if isinstance(attribute, bytes) else str(attribute)
