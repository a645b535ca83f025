"""Replay's generated code: the schoolbook sum, with none of gemm's shortcuts.

Matrices come in stacks, and pitches count elements. A `limb` is an int64 that stands for 32 bits of a wide
sum and has room for carries. A `pair` is an int32 that holds two terms' factors as int16.
"""

from collections.abc import Callable
from functools import cache, partial

from tilewright.native.emit import F64, I16, I32, I64, Function, IRValue, Pointer, Variable, vector_type
from tilewright.native.vectors import VectorUnit

SLAB_DEPTH = 256
_SLAB_ROWS = 192
_SLAB_PITCH = SLAB_DEPTH + 16
_ROWS_AT_ONCE = 6
_VECTORS_AT_ONCE = 2
SLAB_BYTES = 4 * _SLAB_ROWS * _SLAB_PITCH
MOST_MODULI = 256  # Enough for sums of 2,900 bits.
LIMB_MASK = (1 << 32) - 1
_PITCHES = "left_step left_pitch right_step right_pitch"
_WHOLE = 1.5 * 2**52  # Adding this rounds a float64 to a whole number.

_Deposit = Callable[[Pointer, IRValue, IRValue | None], None]
# Adds a left value times a vector of right ones to a vector of sums.
_Term = Callable[[IRValue, IRValue, IRValue], IRValue]


@cache
def compiled(write: Callable[..., Function], unit: VectorUnit, *options: bool | str) -> Callable[..., None]:
    return unit.load(write(unit, *options))


def add_to_words(unit: VectorUnit) -> Function:
    """sums += left·right, all of int32."""
    code = Function("add_to_words")

    def term(total: IRValue, factor: IRValue, others: IRValue) -> IRValue:
        return total + factor.broadcast(unit.elements) * others

    _schoolbook(code, I32, code.zeros(unit.elements), term, Pointer.add)
    return code


def add_pairs_to_words(unit: VectorUnit) -> Function:
    """The same for operands in pairs."""
    code = Function("add_pairs_to_words")
    _schoolbook(code, I32, code.zeros(unit.elements), partial(_pair_terms, unit), Pointer.add)
    return code


def add_pairs_to_residues(unit: VectorUnit, element: str) -> Function:
    """The same, but the sums end from 0 to modulus − 1. They are int32, or uint16."""
    code = Function("add_pairs_to_residues")
    [modulus] = code.integers("modulus")
    divisor = _Divisor(modulus, unit.elements)

    def deposit(place: Pointer, total: IRValue, mask: IRValue | None) -> None:
        old = place.load(unit.elements, mask).convert("zext", I32)
        residues = divisor.least_residues(
            old.convert("sitofp", F64).binary("fadd", total.convert("sitofp", F64))
        )
        residues += modulus.convert("trunc", I32).broadcast(unit.elements) & residues >> 31
        place.store(residues.convert("trunc", element), mask)

    _schoolbook(code, element, code.zeros(unit.elements), partial(_pair_terms, unit), deposit)
    return code


def _pair_terms(unit: VectorUnit, total: IRValue, factor: IRValue, others: IRValue) -> IRValue:
    code, factors = total.function, factor.broadcast(unit.elements)
    if unit.pair_dot:
        return code.call(total.type, unit.pair_dot, total, factors, others)
    if unit.pair_multiply:
        return total + code.call(total.type, unit.pair_multiply, factors.view(I16), others.view(I16))
    return total + (factors >> 16) * (others >> 16) + (factors << 16 >> 16) * (others << 16 >> 16)


class _Divisor:
    def __init__(self, modulus: IRValue, elements: int) -> None:
        self._value = modulus.convert("sitofp", F64).broadcast(elements)
        self._inverse = self._value.like(1.0).binary("fdiv", self._value)

    def least_residues(self, values: IRValue) -> IRValue:
        """As int32, of whole float64 values. Below 2^50 the quotient is the nearest, or as near as it."""
        quotients = (
            values.binary("fmul contract", self._inverse)
            .binary("fadd contract", _WHOLE)
            .binary("fsub", _WHOLE)
        )
        multiples = quotients.binary("fmul contract", self._value)
        return values.binary("fsub contract", multiples).convert("fptosi", I32)


def add_sparse_to_words(unit: VectorUnit) -> Function:
    """The same for a left side that is mostly zeros: each other value adds a multiple of a right row."""
    code = Function("add_sparse_to_words")
    sums, lefts, rights, _ = code.pointers("sums left right slab")
    left_step, left_pitch, right_step, right_pitch = code.integers(_PITCHES)
    count, rows, depth, columns = code.integers("count rows depth columns")
    with code.loop(0, count) as matrix, code.loop(0, rows) as row, code.loop(0, depth) as k:
        factor = (lefts + (matrix * left_step + row * left_pitch + k)).load()
        with code.when(factor.compare("icmp ne", 0)):
            source = rights + (matrix * right_step + k * right_pitch)
            target = sums + (matrix * rows + row) * columns
            for offset, mask in code.spans(columns, unit.elements):
                terms = factor.broadcast(unit.elements) * (source + offset).load(unit.elements, mask)
                (target + offset).add(terms, mask)
    return code


def add_to_limbs(unit: VectorUnit) -> Function:
    """Adds left·right·2^shift to the first three of `limbs` planes. A slab's sums must fit int64."""
    code = Function("add_to_limbs")
    limbs, plane, shift = code.integers("limbs plane shift")
    elements = unit.elements // 2

    def deposit(place: Pointer, total: IRValue, mask: IRValue | None) -> None:
        place.add(total.binary("shl", shift.broadcast(elements)) & LIMB_MASK, mask)
        upper = total.binary("ashr", (code.constant(32) - shift).broadcast(elements))
        with code.when(limbs >= 2):
            (place + plane).add(upper & LIMB_MASK, mask)
        with code.when(limbs >= 3):
            (place + plane * 2).add(upper >> 32, mask)

    def term(total: IRValue, factor: IRValue, others: IRValue) -> IRValue:
        # Written so that x86 loads and broadcasts in one step, and ignores the upper halves.
        doubled = factor.broadcast(2 * elements).bitcast(total.type)
        return total + (doubled << 32 >> 32) * others.convert("sext", I64)

    _schoolbook(code, I64, code.zeros(elements, I64), term, deposit)
    return code


def _schoolbook(code: Function, sum_type: str, zero: IRValue, term: _Term, deposit: _Deposit) -> None:
    """Copies a slab of left rows and a strip of right columns so that both stay in cache, and sums."""
    [all_sums] = code.pointers("sums", sum_type)
    lefts, rights, slab = code.pointers("left right slab")
    left_step, left_pitch, right_step, right_pitch = code.integers(_PITCHES)
    count, rows, depth, columns = code.integers("count rows depth columns")
    elements, width = zero.elements, _VECTORS_AT_ONCE * zero.elements
    strip = code.allocate(SLAB_DEPTH * width)
    with (
        code.loop(0, count) as matrix,
        code.loop(0, depth, SLAB_DEPTH) as k,
        code.loop(0, rows, _SLAB_ROWS) as top,
    ):
        left, right = lefts + matrix * left_step, rights + matrix * right_step
        slab_depth, slab_rows = (depth - k).min(SLAB_DEPTH), (rows - top).min(_SLAB_ROWS)
        with code.loop(0, slab_rows) as row:
            _copy(code, left + ((top + row) * left_pitch + k), slab + row * _SLAB_PITCH, slab_depth, width)
        with code.loop(0, columns, width) as column:
            strip_columns = (columns - column).min(width)
            with code.loop(0, slab_depth) as row:
                source = right + ((k + row) * right_pitch + column)
                _copy(code, source, strip + row * width, strip_columns, width)
                (source + 2 * width).prefetch(2)
            with code.loop(0, slab_rows, _ROWS_AT_ONCE) as row:
                corner = all_sums + ((matrix * rows + top + row) * columns + column)
                for ahead in range(_ROWS_AT_ONCE):
                    (corner + columns * ahead + (width - 1)).prefetch(2)
                sums = _row_sums(code, slab + row * _SLAB_PITCH, strip, slab_depth, zero, term)
                with code.loop(0, (slab_rows - row).min(_ROWS_AT_ONCE)) as below:
                    for offset, mask in code.spans(strip_columns, elements):
                        total = (sums + (below * width + offset)).load(elements)
                        deposit(corner + (below * columns + offset), total, mask)


def _copy(code: Function, source: Pointer, target: Pointer, count: IRValue, elements: int) -> None:
    for offset, mask in code.spans(count, elements):
        (target + offset).store((source + offset).load(elements, mask))


def _row_sums(
    code: Function, rows: Pointer, strip: Pointer, depth: IRValue, zero: IRValue, term: _Term
) -> Pointer:
    """Several slab rows times the strip, left on the stack. Sums past an edge are never looked at."""
    elements, width = zero.elements, _VECTORS_AT_ONCE * zero.elements
    places = [(row, offset) for row in range(_ROWS_AT_ONCE) for offset in range(0, width, elements)]
    sums = {place: Variable(zero) for place in places}
    with code.loop(0, depth) as k:
        for (row, offset), total in sums.items():
            factor, others = (
                (rows + k + row * _SLAB_PITCH).load(),
                (strip + k * width + offset).load(elements),
            )
            total.value = term(total.value, factor, others)
    result = code.allocate(_ROWS_AT_ONCE * width, zero.element)
    for (row, offset), total in sums.items():
        (result + (row * width + offset)).store(total.value)
    return result


def take_digits(unit: VectorUnit) -> Function:
    """A digit of each value, from the 64 bits at `source`, or the 32 there if `size` is one int32."""
    code = Function("take_digits")
    target, source = code.pointers("target source")
    size, step, pitch, count, rows, columns = code.integers("size step pitch count rows columns")
    up, down, mask, carry = code.integers("up down mask carry")
    with code.loop(0, count) as matrix, code.loop(0, rows) as row:
        values = source + (matrix * step + row * pitch) * size
        digits = target + (matrix * rows + row) * columns
        for is_word, condition in ((True, size < 2), (False, size >= 2)):
            with code.when(condition), code.loop(0, columns) as column:
                place = values + column * size
                bits = place.load().convert("sext", I64) if is_word else place.of(I64).load()
                field = bits.binary("shl", up).binary("ashr", down) & mask
                (digits + column).store((field + carry).binary("ashr", carry).convert("trunc", I32))
    return code


def take_pairs(unit: VectorUnit) -> Function:
    """Pairs of residues, from `count` planes of words. Each has `size` first values, then as many second."""
    code, elements = Function("take_pairs"), unit.elements
    target, words = code.pointers("target words")
    [weights] = code.pointers("weights", F64)
    count, size, modulus = code.integers("count size modulus")
    carry, up, down = (
        each.convert("trunc", I32).broadcast(elements) for each in code.integers("carry up down")
    )
    divisor = _Divisor(modulus, elements)
    # Words are unsigned, but only signed ones convert quickly. So 2^31 of each is there from the start.
    start = Variable(code.constant(0.0, F64))
    with code.loop(0, count) as index:
        start.value = start.value.binary("fadd", (weights + index).load().binary("fmul", 2.0**31))
    for offset, mask in code.spans(size, elements):
        halves = []
        for first in (words + offset, words + (size + offset)):
            is_negative = (first + (count - 1) * size * 2).load(elements, mask) >> 31
            sign = (weights + count).load().convert("fptosi", I32).broadcast(elements) & is_negative
            total = Variable(start.value.broadcast(elements).binary("fadd", sign.convert("sitofp", F64)))
            with code.loop(0, count) as index:
                word = ((first + index * size * 2).load(elements, mask) ^ -(2**31)).convert("sitofp", F64)
                weighted = word.binary("fmul contract", (weights + index).load().broadcast(elements))
                total.value = total.value.binary("fadd contract", weighted)
            halves.append(
                (divisor.least_residues(total.value) + carry).binary("shl", up).binary("ashr", down)
            )
        (target + offset).store(halves[0] & 0xFFFF | halves[1] << 16, mask)
    return code


def weigh_residues(unit: VectorUnit) -> Function:
    """Adds to limbs the sums whose residues are in `count` planes. `weights` are from `weights_for`."""
    code, elements = Function("weigh_residues"), unit.elements
    [limbs], [planes] = code.pointers("limbs", I64), code.pointers("planes", I16)
    [inverses], [weights] = code.pointers("inverses", F64), code.pointers("weights")
    limb_count, limb_plane, limb_pitch = code.integers("limb_count limb_plane limb_pitch")
    count, plane, pitch, rows, columns = code.integers("count plane pitch rows columns")
    factors = code.allocate(MOST_MODULI + 1, vector_type(elements, I64))
    with code.loop(0, rows) as row:
        for column, mask in code.spans(columns, elements):
            quotient = Variable(code.constant(0.5, vector_type(elements, F64)))
            with code.loop(0, count) as index:
                residues = (
                    (planes + (index * plane + row * pitch + column))
                    .load(elements, mask)
                    .convert("zext", I32)
                )
                (factors + index).store(residues.convert("zext", I64))
                share = residues.convert("sitofp", F64).binary(
                    "fmul", (inverses + index).load().broadcast(elements)
                )
                quotient.value = quotient.value.binary("fadd", share)
            (factors + count).store(quotient.value.convert("fptosi", I32).convert("zext", I64))
            with code.loop(0, limb_count) as limb:
                total = Variable(code.zeros(elements, I64))
                with code.loop(0, count + 1) as index:
                    weight = (weights + (index * limb_count + limb)).load().broadcast(2 * elements).view(I64)
                    total.value += ((factors + index).load() & LIMB_MASK) * (weight & LIMB_MASK)
                (limbs + (limb * limb_plane + row * limb_pitch + column)).add(total.value, mask)
    return code


def take_remainders(unit: VectorUnit) -> Function:
    """Horner's rule on carried limbs, from zeros. `constants` are the modulus and 2^128 // modulus."""
    code = Function("take_remainders")
    target, limbs = code.pointers("target limbs", I64)
    [constants] = code.pointers("constants", "i128")
    count, plane = code.integers("count plane")
    modulus, inverse = constants.load(), (constants + 1).load().convert("zext", "i256")
    with code.loop(0, count) as done, code.loop(0, plane) as index:
        limb = (limbs + ((count - done - 1) * plane + index)).load()
        value = (target + index).load().convert("zext", "i128") << 32 | limb.convert("zext", "i128")
        quotient = (value.convert("zext", "i256") * inverse).binary("lshr", 128)  # At most 1 too small.
        value -= quotient.convert("trunc", "i128") * modulus
        (target + index).store(value.intrinsic("umin", value - modulus).convert("trunc", I64))
    return code
