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
from tilewright.gemm.kernel.operands import Factor, Matrix, stack_shape
from tilewright.gemm.kernel.reading import RowReader, reader, reader_arguments
from tilewright.native.emit import F32, I16, I32, Function, IRValue, Pointer, Variable
from tilewright.native.vectors import VectorUnit

# Each with the factor by which to multiply values as they are reduced.
Moduli = tuple[tuple[int, int], ...]

_STAGED_WORDS = 2048
_ROUNDER = 1.5 * 2**23  # A float32 near this has no fraction, and its low bits are those of the integer.
_ROUNDER_BITS = 0x4B400000


def greatest_modulus(bits: int) -> int:
    """The largest modulus that keeps the weighted digits of a `bits`-bit operand within int32."""
    return (1 << 15) // max(2, -(-bits // 64)) - 1


def reduce(kernels: Kernels, operand: Factor, moduli: Moduli, room: Matrix) -> Factor:
    """A stack at the start of the int16 `room`: for each modulus, the residues of operand·factor."""
    word_bits = 32 if operand.bits <= 32 else 64
    residues = room[: len(moduli) * operand.values.size]
    _call(kernels.get(RESIDUES, word_bits), word_bits, operand, moduli, residues)
    half = max(moduli)[0] // 2
    return Factor(residues.reshape(-1, *operand.values.shape[-2:]), -half, half, True)


def _call(call: Call, word_bits: int, operand: Factor, moduli: Moduli, residues: Matrix) -> None:
    if operand.values.flags.c_contiguous:
        operand = operand.holding(operand.values.reshape(1, -1))
    is_signed = operand.least < 0
    words = max(1, -(-(operand.bits - (not is_signed)) // word_bits))
    table = _table(moduli, words * word_bits // 16, is_signed)
    call(*stack_shape(operand.values), *reader_arguments(operand), words, len(moduli), table, residues)


@lru_cache(128)
def _table(moduli: Moduli, digits: int, is_signed: bool) -> bytes:
    """The bits to flip in each digit. Then for each modulus: itself, a constant, and each digit's weight.

    The instruction takes digits as signed. Flipping the top bit of an unsigned one subtracts 2^15, and the
    constant makes up for that.
    """
    flips = [-(1 << 15)] * (digits - 1) + [0 if is_signed else -(1 << 15)]
    table = [struct.pack(f"={digits}h", *flips)]
    for modulus, factor in moduli:
        half = modulus // 2
        weights = [(factor * pow(2, 16 * place, modulus) + half) % modulus - half for place in range(digits)]
        constant = -sum(flip * weight for flip, weight in zip(flips, weights, strict=True)) % modulus
        table.append(struct.pack(f"=2i{digits}h", modulus, constant, *weights))
    return b"".join(table)


class _Reducer:
    """A span of values is read once, a word at a time, and serves all the moduli."""

    def __init__(self, unit: VectorUnit, word_bits: int) -> None:
        self.code = code = Function(f"residues_of_{word_bits}_bit_words")
        self.unit, self.word, self.per_vector = unit, f"i{word_bits}", unit.elements * 32 // word_bits
        count, rows, columns = code.integers("count rows columns")
        operand = RowReader(code, "operand", reader(self.word))
        self.words, moduli = code.integers("words moduli")
        [table], [residues] = code.pointers("table", self.word), code.pointers("residues", I16)
        self.staged = code.allocate(_STAGED_WORDS, self.word)
        self.span = span = code.constant(_STAGED_WORDS) // self.words.max(4) & -unit.elements
        with code.loop(0, count) as matrix, code.loop(0, rows) as row, code.loop(0, columns, span) as first:
            width, start = (columns - first).min(span), operand.row(matrix, row) + first * operand.step
            ahead = (first + span < columns).select(operand.step * span, operand.pitch - first * operand.step)
            with code.loop(0, self.words) as index:
                staged, flips = self.staged + index * span, (table + index).load().broadcast(self.per_vector)
                operand.read(start + index * 8, (1, width), staged, ahead=ahead)
                with code.loop(0, width, self.per_vector) as column:
                    (staged + column).store((staged + column).load(self.per_vector) ^ flips)
            with code.loop(0, moduli) as index:
                entry = table + (self.words + index * (self.words + 64 // word_bits))
                target = residues + (((index * count + matrix) * rows + row) * columns + first)
                self._reduce(entry.of(I32), width, target)

    def _reduce(self, entry: Pointer, width: IRValue, target: Pointer) -> None:
        code, elements = self.code, self.unit.elements
        modulus, constant = ((entry + field).load().broadcast(elements) for field in range(2))
        with code.loop(0, width, elements) as column:
            totals = {
                offset: Variable(code.zeros(elements)) for offset in range(0, elements, self.per_vector)
            }
            with code.loop(0, self.words) as index:
                weights = ((entry + 2).of(self.word) + index).load().broadcast(self.per_vector).view(I32)
                for offset, total in totals.items():
                    digits = (self.staged + (index * self.span + column + offset)).of(I32).load(elements)
                    total.value += pair_products(self.unit, digits, weights)
            first, *rest = (total.value for total in totals.values())
            if rest:  # A 64-bit word has left two sums, side by side.
                even, odd = (first.shuffle(range(start, 2 * elements, 2), rest[0]) for start in range(2))
                first = even + odd
            residues, left = _least_residue(first + constant, modulus).convert("trunc", I16), width - column
            with code.when(left >= elements):
                (target + column).store(residues)
            with code.when(left < elements):
                (target + column).store(residues, code.first_elements(left, elements))


def _least_residue(value: IRValue, modulus: IRValue) -> IRValue:
    """The first quotient is rough, as a float32 cannot hold an int32. The second is exact."""
    divisor = modulus.convert("sitofp", F32)
    reciprocal = divisor.like(1.0).binary("fdiv", divisor)
    value -= value.convert("sitofp", F32).binary("fmul", reciprocal).convert("fptosi", I32) * modulus
    rounded = value.convert("sitofp", F32).binary("fmul", reciprocal).binary("fadd", _ROUNDER)
    return value - (rounded.bitcast(value.type) - _ROUNDER_BITS) * modulus


def _self_test(call: Call, word_bits: int) -> bool:
    for name in ("i1", "u2", "i4") if word_bits == 32 else ("u4", "i8", "u8", "V24"):
        dtype = np.dtype(name)
        data = scattered((3, 38 * dtype.itemsize), 0, 255, np.uint8)
        operand = Factor(data.view(dtype)[:, 1:], *limits(dtype))
        moduli = (3, 1), (2047, 5), (greatest_modulus(operand.bits) - 1 | 1, 7)
        expected = [
            (factor * value + modulus // 2) % modulus - modulus // 2
            for modulus, factor in moduli
            for value in to_integers(operand.values)
        ]
        residues = np.zeros(len(expected), np.int16)
        _call(call, word_bits, operand, moduli, residues)
        if residues.tolist() != expected:
            return False
    return True


RESIDUES = Kernel(lambda *options: _Reducer(*options).code, _self_test)
