"""Replay's generated code: the schoolbook sum, with none of gemm's shortcuts.

Matrices come in stacks, and pitches count elements. A `limb` is an int64 that stands for 32 bits of a wide
sum and has room for carries.
"""

from collections.abc import Callable
from functools import cache

from tilewright.native.emit import I32, I64, Function, IRValue, Pointer, Variable, vector_type
from tilewright.native.vectors import VectorUnit

SLAB_DEPTH = 256
_SLAB_ROWS = 192
_SLAB_PITCH = SLAB_DEPTH + 16
_ROWS_AT_ONCE = 6
_VECTORS_AT_ONCE = 2
SLAB_BYTES = 4 * _SLAB_ROWS * _SLAB_PITCH
LIMB_MASK = (1 << 32) - 1
_PITCHES = "left_step left_pitch right_step right_pitch"

_Deposit = Callable[[Pointer, IRValue, IRValue | None], None]


@cache
def compiled(write: Callable[..., Function], unit: VectorUnit, *options: bool) -> Callable[..., None]:
    return unit.load(write(unit, *options))


def add_to_words(unit: VectorUnit) -> Function:
    """sums += left·right, all of int32."""
    code = Function("add_to_words")
    _schoolbook(code, I32, unit.elements, lambda place, total, mask: place.add(total, mask))
    return code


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

    _schoolbook(code, I64, elements, deposit)
    return code


def _schoolbook(code: Function, sum_type: str, elements: int, deposit: _Deposit) -> None:
    """Copies a slab of left rows and a strip of right columns so that both stay in cache, and sums."""
    [all_sums] = code.pointers("sums", sum_type)
    lefts, rights, slab = code.pointers("left right slab")
    left_step, left_pitch, right_step, right_pitch = code.integers(_PITCHES)
    count, rows, depth, columns = code.integers("count rows depth columns")
    width = _VECTORS_AT_ONCE * elements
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
                sums = _row_sums(code, slab + row * _SLAB_PITCH, strip, slab_depth, sum_type, elements)
                with code.loop(0, (slab_rows - row).min(_ROWS_AT_ONCE)) as below:
                    for offset, mask in code.spans(strip_columns, elements):
                        total = (sums + (below * width + offset)).load(elements)
                        deposit(corner + (below * columns + offset), total, mask)


def _copy(code: Function, source: Pointer, target: Pointer, count: IRValue, elements: int) -> None:
    for offset, mask in code.spans(count, elements):
        (target + offset).store((source + offset).load(elements, mask))


def _row_sums(
    code: Function, rows: Pointer, strip: Pointer, depth: IRValue, sum_type: str, elements: int
) -> Pointer:
    """Several slab rows times the strip, left on the stack. Sums past an edge are never looked at."""
    width = _VECTORS_AT_ONCE * elements
    places = [(row, offset) for row in range(_ROWS_AT_ONCE) for offset in range(0, width, elements)]
    sums = {place: Variable(code.constant(0, vector_type(elements, sum_type))) for place in places}
    with code.loop(0, depth) as k:
        for (row, offset), total in sums.items():
            factor = (rows + k + row * _SLAB_PITCH).load()
            others = (strip + k * width + offset).load(elements)
            if sum_type == I32:
                total.value += factor.broadcast(elements) * others
            else:
                # Written so that x86 loads and broadcasts in one step, and ignores the upper halves.
                doubled = factor.broadcast(2 * elements).bitcast(total.value.type)
                total.value += (doubled << 32 >> 32) * others.convert("sext", I64)
    result = code.allocate(_ROWS_AT_ONCE * width, sum_type)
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


def take_remainders(unit: VectorUnit) -> Function:
    """Horner's rule on carried limbs. `constants` are the modulus and 2^128 // modulus, in 128 bits each."""
    code = Function("take_remainders")
    target, limbs = code.pointers("target limbs", I64)
    [constants] = code.pointers("constants", "i128")
    count, plane = code.integers("count plane")
    modulus, inverse = constants.load(), (constants + 1).load().convert("zext", "i256")
    with code.loop(0, plane) as index:
        remainder = Variable(code.constant(0))
        with code.loop(0, count) as done:
            limb = (limbs + ((count - done - 1) * plane + index)).load()
            value = remainder.value.convert("zext", "i128") << 32 | limb.convert("zext", "i128")
            quotient = (value.convert("zext", "i256") * inverse).binary("lshr", 128)  # At most 1 too small.
            value -= quotient.convert("trunc", "i128") * modulus
            remainder.value = value.intrinsic("umin", value - modulus).convert("trunc", I64)
        (target + index).store(remainder.value)
    return code
