"""A checked sparse result, and the files and arrays in which users get it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tilewright.arithmetic.elements import convert
from tilewright.formats.matrices.source import Run
from tilewright.formats.matrices.sparse_export import mtx_pieces, npz_pieces
from tilewright.gemm.sparse.arrays import csr_array, published_type
from tilewright.kinds.product.results import Values
from tilewright.replay.sparse.check import SparseOutcome
from tilewright.store.sparse.tensor import SparseTensor


@dataclass(frozen=True)
class SparseValues(Values):
    """`matrix_shape` is M and N, for a format that has no vectors. The dense formats serve too."""

    tensor: SparseTensor  # type: ignore[assignment]
    matrix_shape: tuple[int, int]

    @property
    def own_format(self) -> str:
        return "npz" if self.fits_npy else "mtx"

    def file_pieces(self, export: str, words_per_line: int) -> Iterator[bytes | memoryview]:
        if export == "npz":
            return npz_pieces(self.shape or self.matrix_shape, self.dtype, self.tensor.count, self._runs)
        if export == "mtx":
            return mtx_pieces(self.matrix_shape, self.dtype, self.tensor.count, self._runs())
        return super().file_pieces(export, words_per_line)

    def array(self) -> Any:
        return csr_array(self.shape, self.dtype, self.tensor.count, self._runs)

    def _runs(self) -> Iterator[Run]:
        return ((positions, convert(values, self.dtype)) for positions, values in self.tensor.runs())


def sparse_results(outcome: SparseOutcome) -> dict[str, Values]:
    """What may be published, by the stem of its file."""
    subject, system = outcome.subject, outcome.subject.factors.system
    tensors = {"product": subject.sums if outcome.verified else None, "diff": outcome.difference}
    return {
        stem: SparseValues(tensor, subject.array_shape, published_type(system, tensor.extent), subject.shape)
        for stem, tensor in tensors.items()
        if tensor
    }
