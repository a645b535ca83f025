"""A checked result, and the files and arrays in which users get it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tilewright.arithmetic.elements import (
    I32,
    I64,
    OBJECT,
    Elements,
    ElementType,
    convert,
    fits_int64,
    is_wide,
)
from tilewright.arithmetic.systems import NumberSystem
from tilewright.formats.matrices.export import export_pieces
from tilewright.formats.npy import gather
from tilewright.store.tiled import AnyTensor, TiledTensor


@dataclass(frozen=True)
class Values:
    """`shape` is NumPy's, and `dtype` is the word that files hold."""

    tensor: AnyTensor
    shape: tuple[int, ...]
    dtype: ElementType

    @classmethod
    def of(cls, tensor: AnyTensor, shape: tuple[int, ...], system: NumberSystem) -> Self:
        """True integers and wide residues are published as int64 if that holds them, however stored."""
        is_narrow = system.modulus is None and tensor.dtype == I32
        if system.has_wide_residues:
            is_narrow = (
                tensor.extent.greatest < 1 << 63
                if isinstance(tensor, TiledTensor)
                else all(map(fits_int64, tensor.pieces()))
            )
        return cls(tensor, shape, I64 if is_narrow else tensor.dtype)

    @property
    def fits_npy(self) -> bool:
        return not is_wide(self.dtype)

    @property
    def own_format(self) -> str:
        return "npy" if self.fits_npy else "csv"

    def file_pieces(self, export: str, words_per_line: int) -> Iterator[bytes | memoryview]:
        pieces = (convert(piece, self.dtype) for piece in self.tensor.pieces())
        return export_pieces(export, self.shape, self.dtype, pieces, words_per_line)

    def array(self) -> Elements:
        dtype = self.dtype if self.fits_npy else OBJECT
        return gather(self.shape, (convert(piece, dtype) for piece in self.tensor.pieces()), dtype)
