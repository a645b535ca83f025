"""What callers give to `matmul`, as operands that the kernel can read. Nothing is rounded or dropped."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.arithmetic.systems import NumberSystem
from tilewright.arithmetic.validation import with_validator
from tilewright.errors import TilewrightError
from tilewright.formats.matrices.source import element_place
from tilewright.gemm.kernel.operands import Factor, Matrix
from tilewright.native.threads import available_cores

_MAX_DIMENSIONS = 64


def thread_count(threads: object) -> int:
    if threads is None:
        return available_cores()
    if isinstance(threads, bool) or not isinstance(threads, (int, np.integer)) or threads < 1:
        raise TilewrightError(f"threads is {threads!r}. Give a whole number from 1, or None for all cores.")
    return int(threads)


def as_array(given: Any, name: str) -> Any:
    """A NumPy array, or a SciPy sparse one as it is."""
    if type(given) is np.ndarray or is_sparse(given):
        return given
    if _has_masked_values(given):
        raise TilewrightError(
            f"{name}: has masked values. Say what they count as, such as with {name}.filled(0)."
        )
    try:
        array = np.asarray(given)
    except ValueError:
        raise TilewrightError(f"{name}: its rows differ in length. Give a rectangular matrix.") from None
    if array.dtype.kind == "f" and not (np.abs(array) < np.float64(2**53)).all():
        return np.asarray(given, object)  # NumPy makes floats of such mixtures as 2^63 and −1.
    return array


def is_sparse(given: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(given)


def validated(
    values: Matrix, name: str, system: NumberSystem, position: Callable[[int], Any] | None = None
) -> Factor:
    """`position` gives the coordinates of a row-major index, if they are not those in `values`."""
    dtype = values.dtype
    if dtype.kind == "b":
        return Factor(values.view(np.uint8).clip(max=1), 0, 1, True)
    if dtype.kind in "iu" and dtype.isnative:
        operand = Factor.of(values)
        if system.wraps and 1 << 8 * dtype.itemsize <= (system.modulus or 0):
            return operand
        if _can_stay(operand := operand.measured(), system):
            return operand
    if dtype.kind not in "iufO":
        raise TilewrightError(f"{name}: holds values of type {dtype}. Give an array of integers.")

    def place(index: int) -> str:
        coordinates = position(index) if position else np.unravel_index(index, values.shape)
        return f"{name}, {element_place(*map(int, coordinates))}"

    elements, validator = with_validator(system, lambda validator: validator.validate(values, place))
    return Factor(elements, validator.least, validator.greatest, True)


def _can_stay(operand: Factor, system: NumberSystem) -> bool:
    """Under a modulus the kernel takes residues, and numbers that are at least as small around zero."""
    if system.modulus is None:
        return True
    if system.wraps or operand.least < 0:
        return -(system.modulus // 2) <= operand.least and operand.greatest <= (system.modulus - 1) // 2
    return operand.greatest < system.modulus


def _has_masked_values(given: Any, depth: int = 0) -> bool:
    masked = sys.modules.get("numpy.ma")
    if masked is None or depth > _MAX_DIMENSIONS:
        return False
    if isinstance(given, list | tuple):
        return set(map(type, given)) != {int} and any(_has_masked_values(each, depth + 1) for each in given)
    return isinstance(given, masked.MaskedArray) and bool(masked.is_masked(given))
