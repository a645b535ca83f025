"""Sparse results as SciPy's arrays."""

from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any

from tilewright.arithmetic.elements import I64, ElementType, convert, is_wide, narrowest_type
from tilewright.arithmetic.systems import NumberSystem
from tilewright.errors import TilewrightError, install_command
from tilewright.formats.matrices.source import Run, Shape, stored_shape
from tilewright.formats.matrices.sparse_export import column_indices, index_type, row_pointers
from tilewright.formats.npy import gather
from tilewright.store.tiles import Range


def scipy_sparse() -> Any:
    try:
        return import_module("scipy.sparse")
    except ImportError:
        raise TilewrightError(
            f"A sparse product needs SciPy. Install it with `{install_command('sparse')}`."
        ) from None


def published_type(system: NumberSystem, extent: Range) -> ElementType:
    """True integers and wide residues are int64 if that holds them, however they are stored."""
    needed = narrowest_type(*extent)
    return I64 if system.gives_any_width and not is_wide(needed) else system.dtype or needed


def csr_array(shape: Shape, dtype: ElementType, count: int, runs: Callable[[], Iterable[Run]]) -> Any:
    """Each call of `runs` gives all the entries in order. The product of two vectors is 1×1."""
    if is_wide(dtype):
        raise TilewrightError(
            "The product has values that are wider than 64 bits, which SciPy cannot hold. "
            "Use `tilewright.multiply` with an `output` that ends in .mtx."
        )
    (rows, columns), index = stored_shape(shape), index_type(shape, count)
    data = gather((count,), (convert(values, dtype) for _, values in runs()), dtype)
    indices = gather((count,), column_indices(columns, runs()), index)
    pointers = gather((rows + 1,), row_pointers((rows, columns), runs()), index)
    return scipy_sparse().csr_array((data, indices, pointers), shape or (1, 1))
