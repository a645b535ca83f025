"""A command's .npy file, written while a tiled result is hashed so that the result is read once less."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tilewright.arithmetic.elements import Elements, convert
from tilewright.arithmetic.systems import NumberSystem
from tilewright.files import destination
from tilewright.formats.npy import npy_pieces
from tilewright.kinds.product.results import Values
from tilewright.store.roots import Copy
from tilewright.store.tiled import TiledTensor


class Draft:
    """It stays out of sight until the check has passed, and only the process that wrote it trusts it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._tiles: list[str] | None = None

    @contextmanager
    def writing(self, result: TiledTensor, system: NumberSystem) -> Iterator[Copy | None]:
        self._tiles, values = None, Values.of(result, result.shape, system)
        if not values.fits_npy:
            yield None
            return
        header = b"".join(npy_pieces(values.shape, values.dtype, []))

        def copy(start: int, piece: Elements) -> None:
            data = convert(piece, values.dtype).data.cast("B")
            position = len(header) + start * values.dtype.itemsize
            while data:
                written = os.pwrite(file.fileno(), data, position)
                data, position = data[written:], position + written

        with self.path.open("wb") as file:
            file.write(header)
            yield copy
        self._tiles = result.digests

    def holds(self, values: Values) -> bool:
        return isinstance(values.tensor, TiledTensor) and values.tensor.digests == self._tiles

    def publish(self, path: Path) -> None:
        target = destination(path)
        try:
            if target.exists():
                shutil.copymode(target, self.path)
            self.path.replace(target)
        except OSError as error:
            error.filename = str(path)  # The draft's name would mean nothing to the user.
            raise
