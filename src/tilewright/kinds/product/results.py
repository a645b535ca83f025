"""A checked result, and the files and arrays in which users get it."""

from collections.abc import Iterator
from dataclasses import dataclass

from tilewright.arithmetic.elements import OBJECT, Elements, ElementType, convert, is_wide
from tilewright.formats.matrices.export import export_pieces
from tilewright.formats.npy import gather
from tilewright.store.tiled import AnyTensor


@dataclass(frozen=True)
class Values:
    """`shape` is NumPy's, and `dtype` is the word that files hold."""

    tensor: AnyTensor
    shape: tuple[int, ...]
    dtype: ElementType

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
