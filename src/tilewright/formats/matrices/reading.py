"""One reading of one source: what every format's reader works with."""

import io
import tempfile
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, TextIO

import numpy as np

from tilewright.errors import TilewrightError
from tilewright.formats.compression import COMPRESSED_SUFFIXES, open_input, open_plain
from tilewright.formats.foreign import START_BYTES
from tilewright.formats.matrices.source import Expected, MatrixSource, Shape, element_place, transposed
from tilewright.formats.matrices.validation import Validator
from tilewright.formats.text import Decoded, decode
from tilewright.formats.units import MIB
from tilewright.formats.words import Word
from tilewright.urls.url import as_path

_MAX_ROOM_BYTES = 64 * MIB
RAW_SUFFIXES = (".raw", ".bin")


class NoHeaderError(TilewrightError):
    """Only loading the values would tell their shape, and a reading is `header_only`."""


@dataclass
class Reading:
    """`closing` holds what must stay open while pieces are taken. A `flat` reading needs no `shape`."""

    source: MatrixSource
    validator: Validator
    memory: int
    scratch_folder: Path | None = None
    expected: Expected | None = None
    flat: bool = False
    header_only: bool = False
    closing: ExitStack = field(default_factory=ExitStack)

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def path(self) -> Path:
        return as_path(self.name)

    @property
    def suffix(self) -> str:
        """The suffix before that of any compression."""
        compressed = self.path.suffix.lower() in COMPRESSED_SUFFIXES
        return Path(self.path.stem if compressed else self.path.name).suffix.lower()

    @property
    def room(self) -> int:
        """Bytes for each of up to four working arrays. The rest of the budget is left to decompression."""
        return min(self.memory // 16, _MAX_ROOM_BYTES)

    @property
    def piece_elements(self) -> int:
        return MIB // max(4, self.validator.dtype.itemsize)

    @property
    def may_be_raw(self) -> bool:
        if self.source.format is not None:
            return self.source.format == "raw"
        return self.source.dtype is not None or (self.expected is not None and self.suffix in RAW_SUFFIXES)

    @property
    def is_plain(self) -> bool:
        """Raw values may happen to begin like a gzip file, so only their name can say that they are one."""
        return self.may_be_raw and self.path.suffix.lower() not in COMPRESSED_SUFFIXES

    @cached_property
    def start(self) -> bytes:
        """The first bytes, decompressed. A folder has none."""
        if self.path.is_dir():
            return b""
        with self.open() as stream:
            return stream.read(START_BYTES)

    @cached_property
    def start_text(self) -> str:
        return self.decode_sample().text if self.start else ""

    def decode_sample(self, *, scan: bool = False) -> Decoded:
        """The file's start. A `scan` adds the first block that is not ASCII, which shows the encoding."""
        with self.open() as stream:
            start, later = _read_characters(stream), b""
            if scan and self.source.encoding is None and start.isascii():
                blocks = iter(lambda: _read_characters(stream), b"")
                later = next((block for block in blocks if not block.isascii()), b"")
        return decode(start + later, self.name, self.source.encoding)

    def open(self) -> AbstractContextManager[io.BufferedReader]:
        return open_plain(self.path) if self.is_plain else open_input(self.path, self.memory)

    @contextmanager
    def open_text(self, sample: Decoded | None = None) -> Iterator[TextIO]:
        sample = sample or self.decode_sample()
        if "\0" in sample.text:
            raise TilewrightError(
                f"{self.name}: is neither text nor a known format (pickles are never loaded). For raw "
                "binary, set `dtype` and `shape`; for UTF-16 without a byte order mark, `encoding: utf-16le`."
            )
        with self.open() as stream:
            stream.read(sample.mark_bytes)
            try:
                # Only labels can hold undecodable bytes: in a number, the replacement is refused.
                with io.TextIOWrapper(stream, sample.encoding, errors="replace") as text:
                    yield text
            except UnicodeError:
                raise TilewrightError(f"{self.name}: set `encoding` in full, as in utf-16le.") from None

    def line_error(self, line: int, problem: str) -> TilewrightError:
        return TilewrightError(f"{self.name}, line {line}: {problem}")

    def scratch(self) -> BinaryIO:
        return self.closing.enter_context(tempfile.TemporaryFile(dir=self.scratch_folder))

    def oriented(self, shape: Shape) -> Shape:
        """A shape in the file as it is given out, or the other way round. Also for positions."""
        return transposed(shape) if self.source.transpose else shape

    def stated_shape(self) -> Shape | None:
        """The shape in the file, as far as the options or the expected result tell it."""
        if self.source.shape is not None:
            return tuple(self.source.shape)
        return None if self.expected is None else self.oriented(self.expected.shape)

    def stated_word(self) -> Word:
        try:
            return Word.named(str(self.source.dtype))
        except ValueError:
            raise TilewrightError(
                f"{self.name}: its words are integers. Set `dtype` to a type such as int8."
            ) from None

    def place(self, name: str, shape: Shape, index: int) -> str:
        """Where the file, whose array has `shape`, holds the element that is given out at `index`."""
        position = tuple(map(int, np.unravel_index(index, self.oriented(shape)))) if shape else ()
        return f"{name}, {element_place(*self.oriented(position))}"

    def choose_array(self, arrays: Collection[str]) -> str:
        wanted = self.source.array
        if wanted is None and len(arrays) == 1:
            return next(iter(arrays))
        if wanted is not None and (wanted in arrays or (wanted := wanted.strip("/")) in arrays):
            return wanted
        if not arrays:
            raise TilewrightError(f"{self.name}: holds no arrays. Check that it is the right file.")
        listed = ", ".join(map(repr, sorted(arrays)[:20])) + (", ..." if len(arrays) > 20 else "")
        problem = "holds several arrays" if wanted is None else f"has no array {wanted!r}"
        raise TilewrightError(f"{self.name}: {problem}. Set `array` to one of {listed}.")


def _read_characters(stream: BinaryIO) -> bytes:
    """A block that ends between characters, as two ASCII bytes at a multiple of four do."""
    block = bytearray(stream.read(START_BYTES))
    while not block[-2:].isascii() and len(block) < 2 * START_BYTES and (more := stream.read(4)):
        block += more
    return bytes(block)
