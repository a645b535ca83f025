"""Scans the text of a Verilog memory file into unsigned words, which may each hold several values."""

import re
from collections.abc import Iterator
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.reading import Reading
from tilewright.formats.matrices.scratch import Spool
from tilewright.formats.matrices.source import check_empty_lines
from tilewright.formats.numerals import show
from tilewright.formats.words import integer_array

UNDEFINED = "has undefined bits. Check that the device wrote every word"
COMMENT = re.compile(r"//[^\n]*(\n|\Z)|/\*.*?(\*/|\Z)", re.DOTALL)
# x and z stand for undefined bits.
DIGITS = re.compile(r"[0-9a-fA-F_xXzZ]+")

_BLOCK_CHARACTERS = 1 << 16
_MAX_DIGITS = 2048
_HEX_WORD = re.compile(r"(0[xX])?([0-9a-fA-F][0-9a-fA-F_]*)")
_UNDEFINED_DIGIT = re.compile("[xXzZ]")


class Words:
    """All the words of a file, unsigned, with what is known of their width.

    Only a claim may have undefined bits. They are 0 in `spool`, and 1 in `undefined`.
    """

    def __init__(self, reading: Reading, digit_bits: int, *, has_prefixes: bool = True) -> None:
        self._name, self._digit_bits, self._is_claim = reading.name, digit_bits, reading.expected is not None
        digits = "0-9a-fA-F" if digit_bits == 4 else "01"
        prefix = "(0[xX](?=[0-9a-fA-F][0-9a-fA-F_]*$))?" if has_prefixes and digit_bits == 4 else "()"
        self._pattern = re.compile(f"{prefix}([{digits}xXzZ][{digits}xXzZ_]*)")
        self.spool, self.undefined = Spool(reading.scratch()), Spool(reading.scratch())
        self.has_undefined = False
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
                masks = None
                if (words := self._whole_bytes(block)) is None or int(words.max()).bit_length() > self.bits:
                    words, masks = self._one_by_one(line, block)
                if len(words):
                    self.spool.put(words)
                    self.undefined.put(np.zeros(len(words), np.uint8) if masks is None else masks)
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

    def _one_by_one(self, first_line: int, block: str) -> tuple[NDArray[Any], NDArray[Any]]:
        words: list[int] = []
        masks = []
        for line, text in enumerate(block.split("\n"), first_line):
            for word in text.split():
                is_address = word[0] == "@"
                match = _HEX_WORD.fullmatch(word, 1) if is_address else self._pattern.fullmatch(word)
                if not match or len(word) > _MAX_DIGITS:
                    raise TilewrightError(f"{self._name}, line {line}: {show(word)} {self._fault}.")
                digits = match[2].replace("_", "")
                if is_address:
                    self._go_to(int(digits, 16), self.count + len(words), line)
                    continue
                masks.append(self._mask(digits, line) if _UNDEFINED_DIGIT.search(digits) else 0)
                if match[1]:
                    self.prefixed.setdefault(len(digits) + 2, (line, word))
                elif len(digits) > 1 or not masks[-1]:  # A lone x has any width.
                    self.bare_lengths.add(len(digits))
                self.may_be_binary = self.may_be_binary and not word.strip("01_xXzZ")
                self._has_leading_zero |= len(digits) > 1 and digits[0] == "0"
                value = int(_UNDEFINED_DIGIT.sub("0", digits) if masks[-1] else digits, 1 << self._digit_bits)
                if value.bit_length() > self.bits:
                    self.bits, self.widest_line = value.bit_length(), line
                words.append(value)
        return np.array(words, np.uint64 if self.bits <= 64 else object), integer_array(masks)

    def _mask(self, digits: str, line: int) -> int:
        """As in Verilog, an undefined first digit extends to the left."""
        if not self._is_claim:
            raise TilewrightError(f"{self._name}, line {line}: {show(digits)} {UNDEFINED}.")
        self.has_undefined = True
        flags = "".join(("1" if digit in "xXzZ" else "0") * self._digit_bits for digit in digits)
        return int(flags, 2) - (int(flags[0]) << len(flags))

    @property
    def _fault(self) -> str:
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
        block = COMMENT.sub(blank, block) if "/" in block else block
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
