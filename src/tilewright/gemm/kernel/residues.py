"""Reduces integers of any width modulo a small odd number, to int16 residues of the least magnitude.

An integer is cut into 16-bit digits, and the instruction that multiplies pairs weighs each digit by what
its place is worth modulo that number. A float quotient then brings the sum into range.
"""

import struct
from functools import lru_cache

import numpy as np

from tilewright.arithmetic.elements import limits
from tilewright.formats.words import to_integers
from tilewright.gemm.kernel.kernels import Call, Kernel, Kernels, scattered
from tilewright.gemm.kernel.methods import pair_products
from tilewright.gemm.kernel.operands import Matrix, Operand
from tilewright.gemm.kernel.reading import Source, reader, source
from tilewright.native.emit import F32, I16, I32, I64, Function, Value
from tilewright.native.vectors import VectorUnit

OVERRUN_BYTES = 64  # Whole vectors are written, so this much after the last residue is overwritten.
_SPAN = 512
_ROUNDER = 1.5 * 2**23  # A float32 near this has no fraction, and its low bits are those of the integer.
_ROUNDER_BITS = 0x4B400000


def greatest_modulus(bits: int) -> int:
    """For operands of so many bits. It keeps the weighted digits within int32."""
    return (1 << 15) // max(2, -(-bits // 64)) - 1


def reduce(kernels: Kernels, operand: Operand, modulus: int, factor: int, residues: Matrix) -> Operand:
    """residues = operand·factor. They are contiguous."""
    word_bits = 32 if operand.bits <= 32 else 64
    _call(kernels.get(RESIDUES, word_bits), word_bits, operand, modulus, factor, residues)
    return Operand(residues, -(modulus // 2), modulus // 2, True)


def _call(call: Call, word_bits: int, operand: Operand, modulus: int, factor: int, residues: Matrix) -> None:
    if operand.values.flags.c_contiguous:
        operand = operand.holding(operand.values.reshape(1, -1))
    is_signed = operand.least < 0
    words = max(1, -(-(operand.bits - (not is_signed)) // word_bits))
    table = _table(modulus, factor, word_bits, words, is_signed)
    call(*(1, *operand.values.shape)[-3:], *source(operand), words, table, residues)


@lru_cache(512)
def _table(modulus: int, factor: int, word_bits: int, words: int, is_signed: bool) -> bytes:
    """The modulus and a constant as int32. Then for each word, its digits' weights and the bits to flip.

    The instruction takes digits as signed. Flipping the top bit of an unsigned one subtracts 2^15, and the
    constant makes up for that.
    """
    half, count = modulus // 2, word_bits // 16
    weights = [
        (factor * pow(2, 16 * place, modulus) + half) % modulus - half for place in range(words * count)
    ]
    flips = [-(1 << 15)] * (len(weights) - is_signed) + [0] * is_signed
    constant = -sum(flip * weight for flip, weight in zip(flips, weights, strict=True)) % modulus
    by_word = np.array([weights, flips], np.int16).reshape(2, words, count).swapaxes(0, 1)
    return struct.pack("=2i", modulus, constant) + by_word.tobytes()


def _generate(unit: VectorUnit, word_bits: int) -> Function:
    code, word = Function(f"residues_of_{word_bits}_bit_words"), f"i{word_bits}"
    count, rows, columns = code.integers("count rows columns")
    operand = Source(code, "operand", reader(word))
    [words], [table], [residues] = (
        code.integers("words"),
        code.pointers("table"),
        code.pointers("residues", I16),
    )
    modulus, constant = ((table + index).load().broadcast(unit.elements) for index in range(2))
    staged, totals = code.allocate(_SPAN, word), code.allocate(_SPAN, word)
    per_vector = unit.elements * 32 // word_bits
    with code.loop(0, count) as matrix, code.loop(0, rows) as row, code.loop(0, columns, _SPAN) as first:
        width = (columns - first).min(_SPAN)
        start = operand.row(matrix, row) + first * operand.step
        ahead = (first + _SPAN < columns).select(operand.step * _SPAN, operand.pitch - first * operand.step)
        with code.loop(0, words) as index:
            operand.read(start + index * 8, (1, width), staged, ahead=ahead)
            entry = (table + 2).of(word) + index * 2
            weights, flips = ((entry + field).load().broadcast(per_vector).view(I32) for field in range(2))
            with code.loop(0, width, per_vector) as column:
                digits = (staged + column).of(I32).load(unit.elements) ^ flips
                place = (totals + column).of(I32)
                place.store(
                    (index >= 1).select(place.load(unit.elements), 0) + pair_products(unit, digits, weights)
                )
        target = residues + ((matrix * rows + row) * columns + first)
        with code.loop(0, width, unit.elements) as column:
            total = (totals + column).load(unit.elements)
            if word == I64:
                total = (total + (total << 32)).binary("lshr", 32).convert("trunc", I32)
            (target + column).store(_least_residue(total + constant, modulus).convert("trunc", I16))
    return code


def _least_residue(value: Value, modulus: Value) -> Value:
    """The first quotient is rough, as a float32 cannot hold an int32. The second is exact."""
    divisor = modulus.convert("sitofp", F32)
    reciprocal = divisor.like(1.0).binary("fdiv", divisor)

    def quotient() -> Value:
        return value.convert("sitofp", F32).binary("fmul contract", reciprocal)

    value -= quotient().convert("fptosi", I32) * modulus
    return (
        value - (quotient().binary("fadd contract", _ROUNDER).bitcast(value.type) - _ROUNDER_BITS) * modulus
    )


def _passes(call: Call, word_bits: int) -> bool:
    for name in ("i1", "u2", "i4") if word_bits == 32 else ("u4", "i8", "u8", "V24"):
        dtype = np.dtype(name)
        data = scattered((3, 37 * dtype.itemsize), 0, 255, np.uint8)
        operand = Operand(data.view(dtype)[:, 1:], *limits(dtype))
        for modulus in (3, 2047, greatest_modulus(operand.bits) - 1 | 1):
            room = np.zeros(operand.values.size + OVERRUN_BYTES, np.int16)
            _call(call, word_bits, operand, modulus, 5, room)
            half = modulus // 2
            expected = [(5 * value + half) % modulus - half for value in to_integers(operand.values)]
            if room[: len(expected)].tolist() != expected:
                return False
    return True


RESIDUES = Kernel(_generate, _passes)
