"""Hex words as Verilog's `$readmemh` reads them and `$writememh` writes them."""

import re
from collections.abc import Iterator
from math import prod
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.formats.foreign import START_BYTES
from tilewright.formats.matrices.dense import dense_stream
from tilewright.formats.matrices.raw import has_raw_size
from tilewright.formats.matrices.reading import Reading
from tilewright.formats.matrices.scratch import Spool
from tilewright.formats.matrices.source import MatrixStream, Pieces, check_empty_lines
from tilewright.formats.npy import ArrayHeader, shape_text
from tilewright.formats.numerals import show
from tilewright.formats.words import to_integers, to_words

_SUFFIXES = (".hex", ".mem", ".memh", ".vmem")
_BLOCK_CHARACTERS = 1 << 16
_MAX_DIGITS = 2048
_COMMENT = re.compile(r"//[^\n]*(\n|\Z)|/\*.*?(\*/|\Z)", re.DOTALL)
_WORD = re.compile(r"(@?)(?:0[xX])?([0-9a-fA-F][0-9a-fA-F_]*)")
# x and z stand for undefined bits.
_BARE_WORD = re.compile(r"(?!0[xX][0-9a-fA-F]+$)[0-9a-fA-F_xXzZ]+")
_INTEGER_TYPE = re.compile(r"(u?)int([1-9]\d{0,3})|[<>]?(?:i|(u))([1248])")


def have_hex_form(words: list[str]) -> bool:
    """Whether words are hex digits of one width, with letters or leading zeros among them."""
    return (
        len(set(map(len, words))) == 1
        and len(words[0]) > 1
        and all(map(_BARE_WORD.fullmatch, words))
        and any(word.startswith("0") or not word.isdigit() for word in words)
    )


def announces_hex(reading: Reading) -> bool:
    """By the addresses that simulators write."""
    words = _first_words(reading)
    has_address = reading.start_text.startswith("// 0x") or any(word.startswith("@") for word in words)
    return has_address and all(_BARE_WORD.fullmatch(word.removeprefix("@")) for word in words)


def is_hex(reading: Reading) -> bool:
    """By its name, or by its look if it is known to hold machine words."""
    if reading.suffix in _SUFFIXES:
        return True
    has_the_look = announces_hex(reading) or have_hex_form(_first_words(reading))
    if "\n" not in reading.start_text or not has_the_look or has_raw_size(reading):
        return False
    if reading.source.dtype is not None or reading.expected is None:
        return reading.source.dtype is not None
    # A claim of 1e3 and 2e3, or of 01 and 10, may still be decimal.
    digits = 2 * reading.expected.dtype.itemsize
    return any(
        len(word) == digits >= 8 or re.search("[a-df@]", word.lower()) for word in _first_words(reading)
    )


def _first_words(reading: Reading) -> list[str]:
    words = _COMMENT.sub(" ", reading.start_text).split()
    return words[:-1] if len(reading.start) == START_BYTES else words


def read_hex(reading: Reading) -> MatrixStream:
    """The width of the words is known only at the end, so they go through a scratch file."""
    shape = reading.stated_shape()
    if (reading.source.dtype is None and reading.expected is None) or (shape is None and not reading.flat):
        raise TilewrightError(
            f"{reading.name}: hex states neither its shape nor whether it is signed. Set `shape`, and "
            "`dtype` to a type such as int8 or uint24. If it is decimal, set `format: csv`."
        )
    words = _Words(reading)
    shape = (words.count,) if shape is None else shape
    if words.count != prod(shape):
        raise TilewrightError(
            f"{reading.name}: has {words.count:,} words, but {shape_text(shape)} values are expected. "
            "Check that the file is whole, and that each word is one value."
        )
    bits, signed, notes = _word_type(reading, words)
    if words.bits > bits:
        raise TilewrightError(
            f"{reading.name}, line {words.widest_line}: a word has {words.bits} bits, "
            f"but {bits} are expected. Check `dtype`."
        )
    size = next((size for size in (1, 2, 4, 8) if bits <= 8 * size), 0)
    dtype = np.dtype(f"<{'i' if signed else 'u'}{size}" if size else f"V{8 * (bits // 64 + 1)}")
    pieces = _values(words.spool, bits, signed, dtype)
    return dense_stream(reading, reading.name, ArrayHeader(shape, False, dtype), pieces, notes)


def _word_type(reading: Reading, words: "_Words") -> tuple[int, bool, tuple[str, ...]]:
    """The bits of a word, whether it is signed, and any warning."""
    padded = 4 * max(words.widths) if len(words.widths) == 1 and words.looks_padded else None
    if reading.source.dtype is None and reading.expected is not None:
        expected = reading.expected.dtype
        bits = 8 * expected.itemsize
        is_guessed = reading.source.format is None and reading.suffix not in _SUFFIXES
        if is_guessed and all(map(str.isdigit, _first_words(reading))):
            return bits, expected.kind != "u", ("it was read as hex; if it is decimal, set `format: csv`",)
        if padded in (None, bits):
            return bits, expected.kind != "u", ()
        note = f"its words were read as {padded} bits wide; if that is wrong, set `dtype`"
        return padded, expected.kind != "u", () if expected.kind == "V" else (note,)
    if not (match := _INTEGER_TYPE.fullmatch(str(reading.source.dtype))):
        raise TilewrightError(f"{reading.name}: hex words are integers. Set `dtype` to a type such as int8.")
    bits, signed = int(match[2] or 8 * int(match[4])), not (match[1] or match[3])
    if signed and padded and words.bits == padded < bits:
        raise TilewrightError(
            f"{reading.name}, line {words.widest_line}: the words have {padded} bits, so this one may be "
            "negative. "
            f"Set `dtype` to int{padded} or uint{padded}."
        )
    return bits, signed, ()


def _values(spool: Spool, bits: int, signed: bool, dtype: np.dtype[Any]) -> Pieces:
    for words in spool:
        if dtype.kind == "V":
            sign = signed << bits - 1
            yield to_words([(word ^ sign) - sign for word in to_integers(words)], dtype)
        else:
            spare = 8 * dtype.itemsize - bits
            yield (words.astype(f"<u{dtype.itemsize}") << spare).view(dtype) >> spare


class _Words:
    """All the words of a file, unsigned, with what is known of their width."""

    def __init__(self, reading: Reading) -> None:
        self._name = reading.name
        self.spool = Spool(reading.scratch())
        self.widths: set[int] = set()
        self.count = self.bits = self.widest_line = 0
        self._has_leading_zero = False
        self._origin: int | None = None
        with reading.open_text() as text:
            for line, block in _blocks(text, self._name, reading.source.skip_rows):
                check_empty_lines(line - 3 * self.count, self._name)
                if (words := self._whole_bytes(block)) is None or int(words.max()).bit_length() > self.bits:
                    words = self._one_by_one(line, block)
                if len(words):
                    self.spool.put(words)
                    self.count += len(words)

    @property
    def looks_padded(self) -> bool:
        """Words of one width may also be unpadded numbers that happen to be as long as each other."""
        return self._has_leading_zero or max(self.widths) % 8 == 0

    def _whole_bytes(self, block: str) -> NDArray[Any] | None:
        """The quick way, for plain words as wide as a machine's."""
        widths = set(map(len, block.split()))
        if len(widths) != 1 or (width := widths.pop()) not in (2, 4, 8, 16):
            return None
        try:
            words = np.frombuffer(bytes.fromhex(block), f">u{width // 2}")
        except ValueError:
            return None
        self.widths.add(width)
        self._has_leading_zero |= int(words.min()) < 16 ** (width - 1)
        return words

    def _one_by_one(self, first_line: int, block: str) -> NDArray[Any]:
        words: list[int] = []
        for line, text in enumerate(block.split("\n"), first_line):
            for word in text.split():
                if not (match := _WORD.fullmatch(word)) or len(word) > _MAX_DIGITS:
                    raise TilewrightError(f"{self._name}, line {line}: {show(word)} {_fault(word)}.")
                digits = match[2].replace("_", "")
                value = int(digits, 16)
                if match[1]:
                    self._go_to(value, self.count + len(words), line)
                    continue
                self.widths.add(len(digits))
                self._has_leading_zero |= len(digits) > 1 and digits[0] == "0"
                if value.bit_length() > self.bits:
                    self.bits, self.widest_line = value.bit_length(), line
                words.append(value)
        return np.array(words, np.uint64 if self.bits <= 64 else object)

    def _go_to(self, address: int, count: int, line: int) -> None:
        """A memory may start at any address."""
        if self._origin is None:
            self._origin = 0 if count else address
        if address != self._origin + count:
            raise TilewrightError(
                f"{self._name}, line {line}: jumps to address {address:x}, where {self._origin + count:x} "
                "comes next. Write every word, in order, with addresses that count words."
            )


def _fault(word: str) -> str:
    if _BARE_WORD.fullmatch(word) and re.search("[xXzZ]", word):
        return "has undefined bits. Check that the device wrote every word"
    return "is not a hex word. Correct it, or set `skip_rows` for a title, or `format: csv` for decimal"


def _blocks(text: TextIO, name: str, skipped_lines: int) -> Iterator[tuple[int, str]]:
    """Runs of whole words without comments, each with the number of the line on which it starts."""
    line, carried = 1, ""
    while line <= skipped_lines and (fragment := text.readline(_BLOCK_CHARACTERS)):
        line += fragment.endswith("\n")

    def blank(comment: re.Match[str]) -> str:
        nonlocal carried
        if not (comment[1] or comment[2]):
            carried = comment[0][:2] + " " + comment[0][2:][-1:].strip("\n")
        return " " + "\n" * comment[0].count("\n")

    while True:
        fresh = text.read(_BLOCK_CHARACTERS)
        block, carried = carried + (fresh or "\n"), ""
        block = _COMMENT.sub(blank, block) if "/" in block else block
        if not block[-1].isspace():
            carried = block.rsplit(None, 1)[-1]
            block = block[: -len(carried)]
        if len(carried) > _MAX_DIGITS or (carried and not fresh):
            problem = f"a word has over {_MAX_DIGITS} characters" if fresh else "a comment never ends"
            raise TilewrightError(f"{name}, line {line + block.count(chr(10))}: {problem}. Correct it.")
        yield line, block
        line += block.count("\n")
        if not fresh:
            return
