"""Generates the code that passes over an operand once, in place: skinny products, and the range scan."""

from tilewright.native.emit import Function, Variable
from tilewright.native.vectors import VectorUnit

MAX_FEW_ROWS = 6
MAX_FEW_COLUMNS = 8
_STRIP_COLUMNS = 8192
_PREFETCHED_WORDS = 96
_SUMS_IN_REGISTERS = 12


def few_rows_product(unit: VectorUnit, rows: int) -> Function:
    """Adds multiples of several right rows at a time to a strip of the output that stays in cache."""
    code, elements = Function("few_rows_product"), unit.elements
    depth, columns = code.integers("depth columns")
    left, right, output = code.pointers("left right output")
    left_pitch, right_pitch, output_pitch = code.integers("left_pitch right_pitch output_pitch")
    group = 4
    grouped = depth // group * group
    with code.loop(0, columns, _STRIP_COLUMNS) as strip:
        width = (columns - strip).min(_STRIP_COLUMNS)
        for start, stop, step in ((code.constant(0), grouped, group), (grouped, depth, 1)):
            with code.loop(start, stop, step) as k:
                sources = [right + ((k + ahead) * right_pitch + strip) for ahead in range(step)]
                factors = [
                    [
                        (left + (left_pitch * row + k + ahead)).load().broadcast(elements)
                        for ahead in range(step)
                    ]
                    for row in range(rows)
                ]
                for offset, mask in code.spans(width, elements):
                    for source in sources:
                        (source + offset + _PREFETCHED_WORDS).prefetch()
                    vectors = [(source + offset).load(elements, mask) for source in sources]
                    for row in range(rows):
                        first, *rest = (a * b for a, b in zip(factors[row], vectors, strict=True))
                        (output + (output_pitch * row + strip + offset)).add(sum(rest, first), mask)
    return code


def few_columns_product(unit: VectorUnit, columns: int) -> Function:
    """Dot products of left rows with the right operand, which is given transposed.

    It reads several bands of rows side by side: long separate streams are what memory delivers fastest.
    """
    code, elements = Function("few_columns_product"), unit.elements
    rows, depth = code.integers("rows depth")
    left, right, output = code.pointers("left right output")
    left_pitch, right_pitch, output_pitch = code.integers("left_pitch right_pitch output_pitch")
    bands = min(6, _SUMS_IN_REGISTERS // columns)
    band_rows = rows // bands
    for start, stop, count in ((code.constant(0), band_rows, bands), (band_rows * bands, rows, 1)):
        with code.loop(start, stop) as first:
            sums = {
                first + band_rows * band: [Variable(code.zeros(elements)) for _ in range(columns)]
                for band in range(count)
            }
            for k, mask in code.spans(depth, elements):
                vectors = [
                    (right + (right_pitch * column + k)).load(elements, mask) for column in range(columns)
                ]
                for row, totals in sums.items():
                    source = left + (row * left_pitch + k)
                    (source + _PREFETCHED_WORDS).prefetch()
                    values = source.load(elements, mask)
                    for total, vector in zip(totals, vectors, strict=True):
                        total.value += values * vector
            for row, totals in sums.items():
                for column, total in enumerate(totals):
                    (output + (row * output_pitch + column)).add(total.value.reduce("add"))
    return code


def magnitude_scan(unit: VectorUnit) -> Function:
    """ORs every x, or ~x where x is negative, into `result`. It stops once that passes 15 bits."""
    code, elements = Function("magnitude_scan"), unit.elements
    rows, columns, pitch = code.integers("rows columns pitch")
    matrix, result = code.pointers("matrix result")
    with code.loop(0, rows) as row, code.when(result.load() < 1 << 15):
        bits = Variable(code.zeros(elements))
        for column, mask in code.spans(columns, elements):
            values = (matrix + (row * pitch + column)).load(elements, mask)
            bits.value |= values ^ (values >> 31)
        result.store(result.load() | bits.value.reduce("or"))
    return code
