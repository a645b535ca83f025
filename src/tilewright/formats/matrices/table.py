"""CSV, TSV and whitespace text."""

from math import prod

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.dense import in_row_major_order
from tilewright.formats.matrices.reading import Reading
from tilewright.formats.matrices.scratch import read_run
from tilewright.formats.matrices.source import MatrixStream, Shape, checked_shape, stored_shape
from tilewright.formats.matrices.table_layout import detect_layout
from tilewright.formats.matrices.table_rows import RowParser, line_starts
from tilewright.formats.npy import ArrayHeader, shape_text


def read_table(reading: Reading) -> MatrixStream:
    """The shape is known only at the end, so the values go through a scratch file."""
    source = reading.source
    word = None if source.dtype is None else reading.stated_word()
    scratch, sample = reading.scratch(), reading.decode_sample(scan=True)
    with reading.open_text(sample) as text:
        layout = detect_layout(line_starts(text, source), reading)
    parser = RowParser(reading, layout, scratch)
    with reading.open_text(sample) as text:
        parser.parse(text)
    if word and not word.holds(parser.least, parser.greatest):
        raise TilewrightError(f"{reading.name}: has values that {word.name} cannot hold. Check `dtype`.")
    notes = [*sample.warnings, *layout.notes, *parser.notes()]
    shape = _shape(reading, checked_shape((parser.rows, parser.columns), reading.name), notes)
    dtype = reading.validator.dtype
    pieces = read_run(scratch, 0, prod(shape), dtype)
    # Of words as wide as its own, a number system takes unsigned ones itself.
    claimed = reading.expected.dtype if reading.expected else dtype
    is_narrow = reading.expected is not None and not word and claimed.kind == "i" and claimed.itemsize < 4
    if is_narrow and parser.least >= 0 and parser.greatest.bit_length() == 8 * claimed.itemsize:
        pieces = (piece.astype(claimed).astype(dtype) for piece in pieces)
        notes.append(f"its values were read as unsigned words of {8 * claimed.itemsize} bits")
    header = ArrayHeader(shape, False, dtype)
    pieces = in_row_major_order(reading, header, pieces, transposed=source.transpose)
    return MatrixStream(reading.oriented(shape), pieces, tuple(notes), word=word.name if word else None)


def _shape(reading: Reading, found: Shape, notes: list[str]) -> Shape:
    """A table may hold a stack's rows one below another, or any array's values one to a line."""
    stated = reading.stated_shape()
    if stated is None or found == stored_shape(stated):
        return found if stated is None else stated
    if found == (prod(stated), 1):
        if len(stated) > 1 and reading.source.shape is None:
            notes.append(f"its one column was read as {shape_text(stated)} values, row by row")
        return stated
    if reading.source.shape is None:
        return found
    raise TilewrightError(
        f"{reading.name}: has {shape_text(found)} values, but `shape` is {shape_text(stated)}. "
        "Correct or remove `shape`."
    )
