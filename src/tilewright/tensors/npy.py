"""Writing `.npy` files piece by piece."""

import io
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray


def npy_pieces(
    shape: tuple[int, ...], dtype: str, pieces: Iterable[NDArray[Any]]
) -> Iterator[bytes | memoryview]:
    """The bytes of the file whose row-major elements are `pieces`."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype, "fortran_order": False, "shape": shape})
    yield header.getvalue()
    for piece in pieces:
        yield np.ascontiguousarray(piece, dtype).reshape(-1).view(np.uint8).data
