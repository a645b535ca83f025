"""Adds a weighted sum of int32 planes to sums of any type, modulo a modulus or wrapping.

The weights are as wide as the sums, yet no arithmetic is wider than 64 bits. For each word of the sums, the
weighted sum is taken twice: wrapping in int64, and roughly in float64. The rough one gives its quotient by
the modulus (or by 2^64, which is the carry), and with that the wrapped one gives the remainder.

Under a wide modulus, one more rough sum gives the nearest multiple of the modulus, which is subtracted as the
words are added. What remains is about half the modulus at most, so its sign says whether to add one back.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.arithmetic.elements import I32 as INT32
from tilewright.arithmetic.elements import ElementType, is_wide, limits
from tilewright.formats.words import to_integers
from tilewright.gemm.kernel.kernels import Call, Kernel, scattered
from tilewright.gemm.kernel.operands import Matrix, stack_shape
from tilewright.gemm.kernel.reading import Location, location
from tilewright.native.emit import F64, I32, I64, I128, Function, IRValue, Pointer, Variable, vector_type
from tilewright.native.vectors import VectorUnit

MAX_PLANES = 17
_SPAN = 256
_ROUNDER = 1.5 * 2**52  # A float64 near this has no fraction, and its low bits are those of the integer.
_ROUNDER_BITS = 0x4338 << 48


@dataclass(frozen=True)
class Combination:
    """The first of so many planes becomes Σ mix·plane, wrapping. Then sums += Σ weight·plane."""

    planes: int
    modulus: int
    table: bytes
    wide_table: bytes | None

    @staticmethod
    def of(
        mix: Sequence[int], weights: Sequence[int], dtype: ElementType, modulus: int | None
    ) -> "Combination":
        """The table has the mix, then for each word and plane the weight and its share of the base."""
        base, table = modulus or 2**64, [struct.pack("=Q", factor % 2**32) for factor in mix]
        wide_table = None
        if modulus and is_wide(dtype):
            base, weights = 2**64, [weight % modulus for weight in weights]
            wide_table = _wide_table(weights, dtype.itemsize, modulus)
        for word in range(-(-dtype.itemsize // 8)):
            for weight in weights:
                digit = (weight >> 64 * word) % base
                # The low half is multiplied as a signed number, which the high half makes up for.
                table.append(struct.pack("=2Id", digit % 2**32, (digit + 2**31 >> 32) % 2**32, digit / base))
        return Combination(len(weights), base % 2**64, b"".join(table), wide_table)

    def add(self, call: Call, planes: Matrix, sums: Matrix) -> None:
        """A row of `planes` has a value for each of the sums, and then a cache line that may be read."""
        if sums.flags.c_contiguous:
            sums = sums.reshape(1, -1)
        target = *stack_shape(sums), *location(sums), sums.itemsize
        call(
            *target,
            self.modulus,
            planes,
            planes.strides[0] // 4,
            self.planes,
            self.table,
            self.wide_table or 0,
        )


def _wide_table(weights: Sequence[int], size: int, modulus: int) -> bytes:
    """The modulus, and the share of it that each of the top two words of a sum and each weight stands for."""
    places = 1 << 8 * (size - 16), 1 << 8 * (size - 8)
    shares = (struct.pack("=d", each / modulus) for each in weights)
    return b"".join(
        [modulus.to_bytes(size, "little"), *(struct.pack("=d", each / modulus) for each in places), *shares]
    )


class _Combiner:
    def __init__(self, unit: VectorUnit) -> None:
        self.code = code = Function("combine_planes")
        self.elements = unit.elements
        count, rows, columns = code.integers("count rows columns")
        sums = Location(code, "sums")
        size, self.modulus = code.integers("size modulus")
        [planes] = code.pointers("planes")
        self.pitch, self.planes = code.integers("pitch plane_count")
        table, self.wide_table = code.pointers("table wide_table", I64)
        is_wide_modulus = self.wide_table.address.convert("ptrtoint", I64).compare("icmp ne", 0)
        self.quotients, self.remainders, self.carries, self.multiples = (
            code.allocate(_SPAN, I64) for _ in range(4)
        )
        with code.loop(0, count) as matrix, code.loop(0, rows) as row, code.loop(0, columns, _SPAN) as first:
            width = (columns - first).min(_SPAN)
            start = planes + ((matrix * rows + row) * columns + first)
            target = sums.row(matrix, row) + first * size
            self._mix(start, width, table)
            with code.when(is_wide_modulus):
                self._find_multiples(start, width, target.of(I64), size // 8)
            with code.loop(0, (size + 7) // 8) as word:
                self._divide(start, width, table + self.planes * (word * 2 + 1))
                for element in (I32, I64):
                    with code.when(size.compare("icmp eq", int(element[1:]) // 8)):
                        self._add_remainders(target.of(element), width)
                with code.when((size >= 16) & (is_wide_modulus ^ 1)):
                    self._add_word(target.of(I64), width, word, size // 8)
                with code.when(is_wide_modulus):
                    self._add_word(target.of(I64), width, word, size // 8, (self.wide_table + word).load())
            with code.when(is_wide_modulus):
                self._add_modulus_to_negatives(target.of(I64), width, size // 8)

    def _mix(self, start: Pointer, width: IRValue, factors: Pointer) -> None:
        for column, mask in self.code.spans(width, self.elements):
            total = Variable(self.code.zeros(self.elements))
            with self.code.loop(0, self.planes) as plane:
                place = start + (plane * self.pitch + column)
                (place + _SPAN).prefetch(2)
                values, factor = place.load(self.elements), (factors + plane).of(I32).load()
                total.value += values * factor.broadcast(self.elements)
            (start + column).store(total.value, mask)

    def _divide(self, start: Pointer, width: IRValue, weights: Pointer) -> None:
        code, elements = self.code, self.elements
        with code.loop(0, width, elements) as column:
            low, high = Variable(code.zeros(elements, I64)), Variable(code.zeros(elements))
            rough = Variable(code.zeros(elements, I64).convert("sitofp", F64))
            with code.loop(0, self.planes) as plane:
                values, entry = (start + (plane * self.pitch + column)).load(elements), weights + plane * 2
                low.value += values.convert("sext", I64) * (entry.load().broadcast(elements) << 32 >> 32)
                high.value += values * (entry.of(I32) + 1).load().broadcast(elements)
                share = (entry + 1).of(F64).load().broadcast(elements)
                term = values.convert("sitofp", F64).binary("fmul contract", share)
                rough.value = rough.value.binary("fadd contract", term)
            rounded = rough.value.binary("fadd", _ROUNDER)
            fraction = rough.value.binary("fsub", rounded.binary("fsub", _ROUNDER))
            quotient = rounded.bitcast(low.value.type) - _ROUNDER_BITS
            modulus = self.modulus.broadcast(elements)
            remainder = low.value + (high.value.convert("zext", I64) << 32) - quotient * modulus
            # That lies within a little over half the base, which may not fit an int64. But when it is
            # large, the rough fraction has its sign.
            below, small = (fraction.compare("fcmp olt", limit) for limit in (-0.25, 0.25))
            is_negative = below | small & (remainder < 0)
            borrow = is_negative.convert("sext", I64)
            (self.quotients + column).store(quotient + borrow)
            (self.remainders + column).store(remainder + (modulus & borrow))

    def _add_remainders(self, target: Pointer, width: IRValue) -> None:
        """Subtracts modulus − remainder, since a sum of two residues could overflow."""
        modulus = self.modulus.convert("trunc", target.element).broadcast(self.elements)
        for column, mask in self.code.spans(width, self.elements):
            old = (target + column).load(self.elements, mask)
            lack = modulus - (self.remainders + column).load(self.elements).convert("trunc", target.element)
            (target + column).store(old - lack + old.compare("icmp ult", lack).select(modulus, 0), mask)

    def _find_multiples(self, start: Pointer, width: IRValue, target: Pointer, words: IRValue) -> None:
        code, elements, shares = self.code, self.elements, (self.wide_table + words).of(F64)
        with code.loop(0, width) as column:
            top = target + ((column + 1) * words - 2)
            low, high = (
                (top + index).load().convert("uitofp", F64).binary("fmul", (shares + index).load())
                for index in range(2)
            )
            (self.multiples + column).store(low.binary("fadd", high))
        with code.loop(0, width, elements) as column:
            rough = Variable((self.multiples + column).of(F64).load(elements))
            with code.loop(0, self.planes) as plane:
                values = (start + (plane * self.pitch + column)).load(elements).convert("sitofp", F64)
                term = values.binary("fmul contract", (shares + (plane + 2)).load().broadcast(elements))
                rough.value = rough.value.binary("fadd contract", term)
            rounded = rough.value.binary("fadd", _ROUNDER).bitcast(vector_type(elements, I64))
            (self.multiples + column).store(rounded - _ROUNDER_BITS)

    def _add_modulus_to_negatives(self, target: Pointer, width: IRValue, words: IRValue) -> None:
        with self.code.loop(0, width) as column:
            place = target + column * words
            sign, carry = (place + (words - 1)).load() >> 63, Variable(self.code.constant(0, I128))
            with self.code.loop(0, words) as word:
                terms = (place + word).load(), (self.wide_table + word).load() & sign
                total = sum((term.convert("zext", I128) for term in terms), carry.value)
                (place + word).store(total.convert("trunc", I64))
                carry.value = total >> 64

    def _add_word(
        self,
        target: Pointer,
        width: IRValue,
        word: IRValue,
        words: IRValue,
        of_modulus: IRValue | None = None,
    ) -> None:
        with self.code.loop(0, width) as column:
            place, carry = target + (column * words + word), self.carries + column
            old, remainder = (each.load().convert("zext", I128) for each in (place, self.remainders + column))
            total = old + remainder
            if of_modulus:
                total -= (self.multiples + column).load().convert("sext", I128) * of_modulus.convert(
                    "zext", I128
                )
            total += (word >= 1).select(carry.load(), 0).convert("sext", I128)
            place.store(total.convert("trunc", I64))
            carry.store((total >> 64).convert("trunc", I64) + (self.quotients + column).load())


def _self_test(call: Call) -> bool:
    residues = ("i4", 251), ("i4", 2**31), ("u8", 2**64 - 59), ("V16", 2**127 - 1), ("V24", 2**128 - 159)
    for name, modulus in (*residues, ("i8", None), ("V24", None)):
        planes = scattered((MAX_PLANES, 64), *limits(INT32), INT32)
        mix, weights = range(3, 3 + MAX_PLANES), [(-7) ** (70 + plane) for plane in range(MAX_PLANES)]
        values = planes[:, :42].astype(object)
        values[0] = (np.array(mix, object) @ values + 2**31) % 2**32 - 2**31
        sums = np.zeros((2, 22), name)[:, 1:]
        for _ in range(2):
            Combination.of(mix, weights, sums.dtype, modulus).add(call, planes.copy(), sums)
        base = modulus or 1 << 8 * sums.itemsize
        found = [value if modulus else value % base for value in to_integers(sums)]
        if found != list(2 * np.array(weights, object) @ values % base):
            return False
    return True


COMBINE = Kernel(lambda unit: _Combiner(unit).code, _self_test)
