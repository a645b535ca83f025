"""Words in hex or binary digits, as Verilog's `$writememh` and `$writememb` write them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.formats.foreign import START_BYTES
from tilewright.formats.matrices.dense import dense_stream
from tilewright.formats.matrices.raw import has_raw_size, type_name, width_note
from tilewright.formats.matrices.reading import Reading
from tilewright.formats.matrices.scratch import Spool
from tilewright.formats.matrices.source import MatrixStream, Pieces, check_empty_lines
from tilewright.formats.npy import ArrayHeader, shape_text
from tilewright.formats.numerals import show
from tilewright.formats.words import to_integers, to_words

_SUFFIXES = (".hex", ".mem", ".memh", ".vmem")
_BLOCK_CHARACTERS = 1 << 16
_MAX_DIGITS = 2048
_UNDEFINED = "has undefined bits. Check that the device wrote every word"
_COMMENT = re.compile(r"//[^\n]*(\n|\Z)|/\*.*?(\*/|\Z)", re.DOTALL)
_HEX_WORD = re.compile(r"(0[xX])?([0-9a-fA-F][0-9a-fA-F_]*)")
_BINARY_WORD = re.compile(r"()([01][01_]*)")
# x and z stand for undefined bits.
_DIGITS = re.compile(r"[0-9a-fA-F_xXzZ]+")
_INTEGER_TYPE = re.compile(r"(u?)int([1-9]\d{0,3})|[<>]?(?:i|(u))([1248])")


def have_hex_form(words: list[str]) -> bool:
    """Whether words are hex digits of one width, with letters or leading zeros among them."""
    return (
        len(set(map(len, words))) == 1
        and len(words[0]) > 1
        and all(map(_DIGITS.fullmatch, words))
        and not all(word.lower().startswith("0x") for word in words)
        and any(word.startswith("0") or not word.isdigit() for word in words)
    )


def announces_hex(reading: Reading) -> bool:
    """By the addresses that simulators write."""
    words = _first_words(reading)
    has_address = reading.start_text.startswith("// 0x") or any(word.startswith("@") for word in words)
    return has_address and all(_DIGITS.fullmatch(word.removeprefix("@")) for word in words)


def is_hex(reading: Reading) -> bool:
    """By its name, or by its look if it is known to hold machine words."""
    if reading.suffix in _SUFFIXES:
        return not _is_binary_image(reading)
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


def is_memb(reading: Reading) -> bool:
    return reading.suffix == ".memb" and not _is_binary_image(reading)


def _is_binary_image(reading: Reading) -> bool:
    """Raw memory images are named .mem too. They have the size that `dtype` and `shape` give them."""
    if not has_raw_size(reading):
        return False
    words = "".join(_first_words(reading))
    return not ("\n" in reading.start_text and words.isascii() and words.isprintable())


def _first_words(reading: Reading) -> list[str]:
    words = _COMMENT.sub(" ", reading.start_text).split()
    return words[:-1] if len(reading.start) == START_BYTES else words


def read_words(reading: Reading, digit_bits: int) -> MatrixStream:
    """The width of the words is known only at the end, so they go through a scratch file."""
    shape = reading.stated_shape()
    if (reading.source.dtype is None and reading.expected is None) or (shape is None and not reading.flat):
        raise TilewrightError(
            f"{reading.name}: a memory file states neither its shape nor whether it is signed. Set `shape`, "
            "and `dtype` to a type such as int8 or uint24. If it is decimal, set `format: csv`."
        )
    words = _Words(reading, digit_bits)
    shape = (words.count,) if shape is None else shape
    if words.count != prod(shape):
        raise TilewrightError(
            f"{reading.name}: has {words.count:,} words, but {shape_text(shape)} values are expected. "
            "Check that the file is whole, and that each word is one value."
        )
    bits, signed = _declared_type(reading)
    _check_prefixes(reading, words, bits)
    notes = _radix_notes(reading, words, bits) if digit_bits == 4 and reading.source.format is None else []
    if reading.source.dtype is None:
        # The lengths of the words decide, never their values.
        declared, bits = bits, words.width or bits
        if words.width != declared:
            notes.append(width_note(bits, signed))
    elif signed and words.is_padded and words.bits == words.width < bits:
        raise TilewrightError(
            f"{reading.name}, line {words.widest_line}: the words have {words.width} bits, so this one may "
            f"be negative. Set `dtype` to int{words.width} or uint{words.width}."
        )
    if words.bits > bits:
        raise TilewrightError(
            f"{reading.name}, line {words.widest_line}: a word has {words.bits} bits, "
            f"but {bits} are expected. Check `dtype`."
        )
    size = next((size for size in (1, 2, 4, 8) if bits <= 8 * size), 0)
    dtype = np.dtype(f"<{'i' if signed else 'u'}{size}" if size else f"V{8 * (bits // 64 + 1)}")
    pieces = _values(words.spool, bits, signed, dtype)
    stream = dense_stream(reading, reading.name, ArrayHeader(shape, False, dtype), pieces, tuple(notes))
    # The highest bit in use is a sign or it is not, so there is only one other reading.
    has_negatives = signed and words.bits == bits
    return replace(stream, other_dtype=type_name(words.bits, not has_negatives) if words.bits else None)


def _declared_type(reading: Reading) -> tuple[int, bool]:
    """The bits and the signedness of `dtype`, or else of the result that is claimed."""
    if reading.source.dtype is None and reading.expected is not None:
        return 8 * reading.expected.dtype.itemsize, reading.expected.dtype.kind != "u"
    if not (match := _INTEGER_TYPE.fullmatch(str(reading.source.dtype))):
        raise TilewrightError(f"{reading.name}: its words are integers. Set `dtype` to a type such as int8.")
    return int(match[2] or 8 * int(match[4])), not (match[1] or match[3])


def _check_prefixes(reading: Reading, words: "_Words", bits: int) -> None:
    """A simulator pads every word, and writes 0x000002 for one whose second digit is undefined."""
    register_lengths = {-(-bits // 4)} if reading.source.dtype else {bits // 4, 8, 16}
    for length, (line, word) in words.prefixed.items():
        problem = f"{reading.name}, line {line}: {show(word)} {_UNDEFINED}. If 0x is a prefix,"
        is_uniform = len(words.prefixed) == 1 and not words.bare_lengths
        if length in words.bare_lengths or (is_uniform and reading.start_text.startswith("// 0x")):
            raise TilewrightError(f"{problem} remove it.")
        if is_uniform and reading.expected is not None and length in register_lengths:
            raise TilewrightError(f"{problem} set `dtype` to a type of {words.width} bits.")


def _radix_notes(reading: Reading, words: "_Words", bits: int) -> list[str]:
    """Of a file that is read as hex although no `format` says so."""
    notes = []
    is_told_by_look = reading.source.dtype is None and reading.suffix not in _SUFFIXES
    if is_told_by_look and all(map(str.isdigit, _first_words(reading))):
        notes.append("it was read as hex; if it is decimal, set `format: csv`")
    if words.may_be_binary and words.bits > 1:
        if max(words.width, words.bits) > bits:
            raise TilewrightError(
                f"{reading.name}: has only the digits 0 and 1. "
                "Set `format: memb` if they are binary, as from `$writememb`, or else `format: hex`."
            )
        notes.append(
            "its digits are all 0 or 1, but were read as hex; if they are binary, set `format: memb`"
        )
    return notes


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

    def __init__(self, reading: Reading, digit_bits: int) -> None:
        self._name, self._digit_bits = reading.name, digit_bits
        self.spool = Spool(reading.scratch())
        self.count = self.bits = self.widest_line = 0
        self.may_be_binary = True
        # Lengths as written. For each length of the words that start with 0x, the first and its line.
        self.bare_lengths: set[int] = set()
        self.prefixed: dict[int, tuple[int, str]] = {}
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
    def width(self) -> int:
        """The bits of words that have one length, and otherwise 0."""
        lengths = self.bare_lengths | {length - 2 for length in self.prefixed}
        return self._digit_bits * lengths.pop() if len(lengths) == 1 else 0

    @property
    def is_padded(self) -> bool:
        """Words of one length may also be unpadded numbers that happen to be as long as each other."""
        return self._has_leading_zero or self.width % 32 == 0

    def _whole_bytes(self, block: str) -> NDArray[Any] | None:
        """The quick way, for plain hex words as wide as a machine's."""
        lengths = set(map(len, block.split()))
        if self._digit_bits != 4 or len(lengths) != 1 or (length := lengths.pop()) not in (2, 4, 8, 16):
            return None
        try:
            words = np.frombuffer(bytes.fromhex(block), f">u{length // 2}")
        except ValueError:
            return None
        self.bare_lengths.add(length)
        self.may_be_binary = self.may_be_binary and not re.search(r"[^01\s]", block)
        self._has_leading_zero |= int(words.min()) < 16 ** (length - 1)
        return words

    def _one_by_one(self, first_line: int, block: str) -> NDArray[Any]:
        words: list[int] = []
        pattern = _HEX_WORD if self._digit_bits == 4 else _BINARY_WORD
        for line, text in enumerate(block.split("\n"), first_line):
            for word in text.split():
                is_address = word[0] == "@"
                match = _HEX_WORD.fullmatch(word, 1) if is_address else pattern.fullmatch(word)
                if not match or len(word) > _MAX_DIGITS:
                    raise TilewrightError(f"{self._name}, line {line}: {show(word)} {self._fault(word)}.")
                digits = match[2].replace("_", "")
                if is_address:
                    self._go_to(int(digits, 16), self.count + len(words), line)
                    continue
                if match[1]:
                    self.prefixed.setdefault(len(digits) + 2, (line, word))
                else:
                    self.bare_lengths.add(len(digits))
                self.may_be_binary = self.may_be_binary and not word.strip("01_")
                self._has_leading_zero |= len(digits) > 1 and digits[0] == "0"
                value = int(digits, 1 << self._digit_bits)
                if value.bit_length() > self.bits:
                    self.bits, self.widest_line = value.bit_length(), line
                words.append(value)
        return np.array(words, np.uint64 if self.bits <= 64 else object)

    def _fault(self, word: str) -> str:
        if _DIGITS.fullmatch(word) and re.search("[xXzZ]", word):
            return _UNDEFINED
        radix = "hex" if self._digit_bits == 4 else "binary"
        return (
            f"is not a {radix} word. Correct it, set `skip_rows` for a title, or set `format` to csv or raw"
        )

    def _go_to(self, address: int, count: int, line: int) -> None:
        """A memory may start at any address."""
        if self._origin is None:
            self._origin = 0 if count else address
        if address != self._origin + count:
            raise TilewrightError(
                f"{self._name}, line {line}: jumps to address {address:x}, where {self._origin + count:x} "
                "comes next. Write every word, in order, with addresses that count words."
            )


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
