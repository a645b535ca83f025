"""The ways to multiply packed panels, and the instructions and register tile of each on a vector unit.

A **word** is as wide as a sum. It holds one value of an operand, or two or four neighbours along k, whose
products one instruction adds up. Winograd's identity a₀b₀ + a₁b₁ = (a₀ + b₁)(a₁ + b₀) − a₀a₁ − b₀b₁ halves
the multiplications of words: its last two terms belong to a row or a column alone, and are summed while
packing.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.native.emit import I8, I16, I32, I64, IRValue
from tilewright.native.vectors import VectorUnit

_STEPS_PER_GROUP = 4


@dataclass(frozen=True, eq=False)
class Method:
    """`cost` is the time of a multiply-add, roughly, where that of full int32 values is 1."""

    name: str
    value_bits: int
    sum_bits: int
    winograd: bool
    cost: float

    @property
    def values_per_word(self) -> int:
        return self.sum_bits // self.value_bits

    @property
    def strassen_weight(self) -> float:
        """The cost of moving a value relative to a multiply-add, scaled so that it is 1 for int32."""
        return self.sum_bits / 32 / self.cost

    def suits(self, unit: VectorUnit) -> bool:
        if self.value_bits == 16:  # With a fused instruction, Winograd's identity only adds work.
            return unit.is_x86 and not (self.winograd and unit.pair_dot)
        return self.value_bits > 8 or unit.byte_dot is not None

    def spare_bits(self, bits: int) -> int:
        """The bits of headroom above signed values of `bits` bits. It is negative if they do not fit."""
        if self.value_bits == self.sum_bits:
            return self.sum_bits
        return self.value_bits - bits - self.winograd


BYTES = Method("bytes", 8, 32, winograd=False, cost=0.25)
SMALL_PAIRS = Method("small_pairs", 16, 32, winograd=True, cost=0.5)
PAIRS = Method("pairs", 16, 32, winograd=False, cost=0.56)
WORDS = Method("words", 32, 32, winograd=True, cost=1)
LONG_WORDS = Method("long_words", 64, 64, winograd=True, cost=3.5)


class TileLayout:
    """The register tile of a method on a unit. A **group** is the depth of one inner-loop iteration."""

    def __init__(self, unit: VectorUnit, method: Method) -> None:
        self.unit, self.method = unit, method
        self.value, self.word = f"i{method.value_bits}", f"i{method.sum_bits}"
        self.word_bytes = method.sum_bits // 8
        self.elements = unit.elements * 32 // method.sum_bits
        self.step_words = 2 if method.winograd else 1
        self.group_words = _STEPS_PER_GROUP * self.step_words
        self.group_depth = self.group_words * method.values_per_word
        self.has_terms = method is not PAIRS
        # No unit multiplies 64-bit words quickly, so their low and cross products are summed apart.
        self.partial_sums = 2 if method is LONG_WORDS else 1
        is_roomy = unit.registers >= 32
        self.tile_rows = ((6 if is_roomy else 4) + (0 if method.winograd else 2)) // self.partial_sums
        self.tile_vectors = 3 if is_roomy else 2
        self.tile_columns = self.tile_vectors * self.elements

    def tiles(self, rows: IRValue) -> IRValue:
        return (rows + (self.tile_rows - 1)) // self.tile_rows

    def panel_words(self, groups: IRValue) -> IRValue:
        return (groups * self.group_words + 1) * self.tile_columns

    def advance(
        self, sums: Sequence[IRValue], left: Sequence[IRValue], right: Sequence[IRValue]
    ) -> list[IRValue]:
        """Adds one step, of `step_words` words from each side, to partial sums."""
        if not self.method.winograd:
            return self.multiply_add(sums, left[0], right[0])
        first, second = (
            (a.view(self.value) + b.view(self.value)).view(self.word)
            for a, b in zip(left, right[::-1], strict=True)
        )
        return self.multiply_add(sums, first, second)

    def multiply_add(self, sums: Sequence[IRValue], left: IRValue, right: IRValue) -> list[IRValue]:
        code, unit, total = left.function, self.unit, sums[0]
        if self.method is LONG_WORDS:
            swapped = right.view(I32).shuffle([index ^ 1 for index in range(unit.elements)])
            cross = sums[1].view(I32) + left.view(I32) * swapped
            return [total + (left & 0xFFFFFFFF) * (right & 0xFFFFFFFF), cross.view(I64)]
        if self.method is WORDS:
            return [total + left * right]
        if intrinsic := unit.byte_dot if self.method is BYTES else unit.pair_dot:
            factors = (left, right) if unit.is_x86 else (left.view(I8), right.view(I8))
            return [code.call(total.type, intrinsic, total, *factors)]
        return [total + pair_products(unit, left, right)]

    def starting_from(self, total: IRValue) -> list[IRValue]:
        return [total, total.like(0)][: self.partial_sums]

    def total(self, sums: Sequence[IRValue]) -> IRValue:
        if self.method is LONG_WORDS:
            return sums[0] + (sums[1] << 32) + (sums[1] & -(1 << 32))
        return sums[0]

    def product(self, left: IRValue, right: IRValue) -> IRValue:
        return self.total(self.multiply_add(self.starting_from(left.like(0)), left, right))


def pair_products(unit: VectorUnit, left: IRValue, right: IRValue) -> IRValue:
    """Takes each int32 as two int16, and adds their two products."""
    if unit.pair_multiply:
        return left.function.call(left.type, unit.pair_multiply, left.view(I16), right.view(I16))
    return (left << 16 >> 16) * (right << 16 >> 16) + (left >> 16) * (right >> 16)
