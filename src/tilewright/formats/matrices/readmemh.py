"""Words in hex or binary digits, as Verilog's `$writememh` and `$writememb` write them."""

import re
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.formats.foreign import START_BYTES
from tilewright.formats.matrices.dense import dense_stream, in_row_major_order
from tilewright.formats.matrices.raw import has_raw_size, width_note
from tilewright.formats.matrices.reading import Reading
from tilewright.formats.matrices.readmemh_words import COMMENT, DIGITS, UNDEFINED, Words
from tilewright.formats.matrices.scratch import Spool
from tilewright.formats.matrices.source import MatrixStream, Pieces
from tilewright.formats.npy import ArrayHeader, shape_text
from tilewright.formats.numerals import show
from tilewright.formats.words import Word, to_integers, to_words

_SUFFIXES = (".hex", ".mem", ".memh", ".vmem")
# Words of 32 or 64 bits, if 0x is a zero and an undefined digit.
_FILLED_REGISTERS = re.compile(r"(0x[0-9a-f]{6} )+|(0x[0-9a-f]{14} )+", re.IGNORECASE)
_UNPACKED_AT_ONCE = 1 << 12


def have_hex_form(words: list[str]) -> bool:
    """Whether words are hex digits of one width, with letters or leading zeros among them."""
    return (
        len(set(map(len, words))) == 1
        and len(words[0]) > 1
        and all(map(DIGITS.fullmatch, words))
        and not all(word.lower().startswith("0x") for word in words)
        and any(word.startswith("0") or not word.isdigit() for word in words)
    )


def announces_hex(reading: Reading) -> bool:
    """By the addresses that simulators write."""
    words = _first_words(reading)
    has_address = reading.start_text.startswith("// 0x") or any(word.startswith("@") for word in words)
    return has_address and all(DIGITS.fullmatch(word.removeprefix("@")) for word in words)


def is_hex(reading: Reading) -> bool:
    """By its name, or by its look if it is known to hold machine words."""
    if reading.suffix in _SUFFIXES:
        return not _is_binary_image(reading)
    if reading.expected is not None and _FILLED_REGISTERS.fullmatch(" ".join([*_first_words(reading), ""])):
        return True
    has_the_look = announces_hex(reading) or have_hex_form(_first_words(reading))
    if "\n" not in reading.start_text or not has_the_look or has_raw_size(reading):
        return False
    is_stated = reading.source.dtype is not None or reading.source.words_per_line > 1
    if is_stated or reading.expected is None:
        return is_stated
    # A claim of 1e3 and 2e3, or of 01 and 10, may still be decimal.
    digits = 2 * reading.expected.dtype.itemsize
    return any(
        len(word) == digits >= 8 or re.search("[a-df@z]|xx", word.lower()) for word in _first_words(reading)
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
    words = COMMENT.sub(" ", reading.start_text).split()
    return words[:-1] if len(reading.start) == START_BYTES else words


def read_words(reading: Reading, digit_bits: int) -> MatrixStream:
    """The width of the words is known only at the end, so they go through a scratch file."""
    shape = reading.stated_shape()
    if (reading.source.dtype is None and reading.expected is None) or (shape is None and not reading.flat):
        raise TilewrightError(
            f"{reading.name}: a memory file states neither its shape nor whether it is signed. Set `shape`, "
            "and `dtype` to a type such as int8 or uint24. If it is decimal, set `format: csv`."
        )
    words, lanes = Words(reading, digit_bits), reading.source.words_per_line
    if reading.expected is not None and words.prefixed.keys() & words.bare_lengths:
        words = Words(reading, digit_bits, has_prefixes=False)
    shape = (words.count * lanes,) if shape is None else shape
    if words.count != -(-prod(shape) // lanes):
        packed = f", {lanes} to a word" * (lanes > 1)
        raise TilewrightError(
            f"{reading.name}: has {words.count:,} words, but {shape_text(shape)} values are expected"
            f"{packed}. Check that the file is whole. If a word holds several values, set `words_per_line`."
        )
    declared = (
        Word.of(reading.expected.dtype)
        if reading.expected and not reading.source.dtype
        else reading.stated_word()
    )
    if reading.expected and reading.expected.has_residues and not reading.source.dtype:
        declared = declared._replace(is_signed=False)
    _check_prefixes(reading, words, declared.bits * lanes)
    is_assumed_hex = digit_bits == 4 and reading.source.format is None
    notes = _radix_notes(reading, words, declared.bits * lanes) if is_assumed_hex else []
    word = _word(reading, words, declared, digit_bits)
    if reading.source.dtype is None and words.width != declared.bits * lanes:
        notes.append(width_note(*word))

    def flags() -> Pieces:
        return (masks != 0 for masks in _unpacked(words.undefined, word.bits, lanes, prod(shape)))

    values = _unpacked(words.spool, word.bits, lanes, prod(shape))
    pieces = (_signed(np.where(flag, 0, each), word) for each, flag in zip(values, flags(), strict=True))
    stream = dense_stream(reading, reading.name, ArrayHeader(shape, False, word.dtype), pieces, tuple(notes))
    if words.has_undefined and any(piece.any() for piece in flags()):
        header = ArrayHeader(shape, False, np.dtype(bool))
        undefined = in_row_major_order(reading, header, flags(), transposed=reading.source.transpose)
        stream = replace(stream, undefined=undefined)
    # The highest bit in use is a sign or it is not, so there is only one other reading.
    used = words.bits if lanes == 1 else word.bits
    other = Word(used, not (word.is_signed and used == word.bits))
    return replace(stream, other_dtype=other.name if used else None, word=word.name)


def _word(reading: Reading, words: Words, declared: Word, digit_bits: int) -> Word:
    """Without a `dtype`, the lengths of the words decide, never their values."""
    lanes, width = reading.source.words_per_line, words.width
    word = declared if reading.source.dtype else declared._replace(bits=width // lanes or declared.bits)
    bits, place = word.bits * lanes, f"{reading.name}, line {words.widest_line or 1}"
    if lanes > 1 and width not in (0, bits + -bits % digit_bits):
        raise TilewrightError(
            f"{place}: the words have {width} bits, which are not {lanes} values of {word.bits}. "
            "Check `dtype` and `words_per_line`."
        )
    if word.is_signed and words.is_padded and 0 < words.bits == width < bits:
        raise TilewrightError(
            f"{place}: the words have {width} bits, so this one may be negative. "
            f"Set `dtype` to int{width} or uint{width}."
        )
    if words.bits > bits:
        raise TilewrightError(
            f"{place}: a word has {words.bits} bits, but {bits} are expected. Check `dtype`."
        )
    return word


def _check_prefixes(reading: Reading, words: Words, bits: int) -> None:
    """A simulator pads every word, and writes 0x000002 for one whose second digit is undefined."""
    register_lengths = {-(-bits // 4)} if reading.source.dtype else {bits // 4, 8, 16}
    for length, (line, word) in words.prefixed.items():
        problem = f"{reading.name}, line {line}: {show(word)} {UNDEFINED}. If 0x is a prefix,"
        is_uniform = len(words.prefixed) == 1 and not words.bare_lengths
        if length in words.bare_lengths or (is_uniform and reading.start_text.startswith("// 0x")):
            raise TilewrightError(f"{problem} remove it.")
        if is_uniform and reading.expected is not None and length in register_lengths:
            raise TilewrightError(f"{problem} set `dtype` to a type of {words.width} bits.")


def _radix_notes(reading: Reading, words: Words, bits: int) -> list[str]:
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


def _unpacked(spool: Spool, bits: int, lanes: int, count: int) -> Pieces:
    """The first `count` values. The first of a word has its lowest bits."""
    if lanes == 1:
        yield from spool
        return
    shifts, step = np.arange(0, lanes * bits, bits).astype(object), 1 + _UNPACKED_AT_ONCE // lanes
    for words in spool:
        for start in range(0, len(words), step):
            values = (words[start : start + step, None].astype(object) >> shifts & (1 << bits) - 1).ravel()
            yield values[:count]
            count -= len(values)


def _signed(values: NDArray[Any], word: Word) -> NDArray[Any]:
    dtype = word.dtype
    if dtype.kind == "V":
        sign = word.is_signed << word.bits - 1
        return to_words([(value ^ sign) - sign for value in to_integers(values)], dtype)
    spare = 8 * dtype.itemsize - word.bits
    return np.asarray((values.astype(f"<u{dtype.itemsize}") << spare).view(dtype) >> spare)
