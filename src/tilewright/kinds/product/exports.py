"""The files of a checked product: its results, and for a device's formats all that goes into it."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from tilewright.arithmetic.elements import Elements, convert, value_range
from tilewright.arithmetic.rounding import multiplier_and_shift
from tilewright.formats.matrices.export import export_pieces
from tilewright.formats.words import Word
from tilewright.kinds.product.ingest import ProductStep
from tilewright.kinds.product.matrices import input_of, layer_of
from tilewright.kinds.product.record import Record
from tilewright.kinds.product.results import Values
from tilewright.kinds.product.sources import DEVICE_EXPORTS, EXPORTED_INPUTS

Content = Callable[[], Iterator[bytes | memoryview]]


def files_of(step: ProductStep, results: dict[str, Values]) -> Iterator[tuple[str, Content]]:
    """Each name, with a function that gives the content. That reads the store, and may be called again."""
    settings = step.settings
    for stem, values in results.items():
        for export in sorted({values.own_format, *settings.export}):
            yield f"{stem}.{export}", partial(values.file_pieces, export, settings.words_per_line)
    for export in settings.export:
        for stem in settings.exported_inputs if "product" in results and export in DEVICE_EXPORTS else ():
            content = _stored_input if stem in EXPORTED_INPUTS else _scaling
            yield f"{stem}.{export}", partial(content, step, stem, export)


def _stored_input(step: ProductStep, stem: str, export: str) -> Iterator[bytes | memoryview]:
    """In its file's own type. A zero point without one has its operand's, and all else the stored type."""
    inputs, key = Record.of(step).inputs, EXPORTED_INPUTS[stem]
    tensor = input_of(step, key)
    word = Word.of(tensor.dtype)
    if name := inputs[key].word or inputs[key.partition(".")[0]].word:
        own = Word.named(name)
        # Residues need not fit the type of the values that they stand for.
        if own.bits < word.bits and all(own.holds(*value_range(piece)) for piece in tensor.pieces()):
            word = own
    pieces = (convert(piece, word.dtype) for piece in tensor.pieces())
    return export_pieces(export, tensor.shape, word.dtype, pieces, step.settings.words_per_line, word.bits)


def _scaling(step: ProductStep, stem: str, export: str) -> Iterator[bytes | memoryview]:
    how = layer_of(step).requantize
    assert how is not None
    multiplier, shift = multiplier_and_shift(how)
    tables: dict[str, Elements] = {
        "multiplier": multiplier.astype(np.int32),
        "shift": shift.astype(np.int8),
        "scale": how.scale.values.astype(np.float32 if how.rounding == "onnx" else np.float64),
        "zero_point": how.zero_point.values.astype(how.dtype),
    }
    values = tables[stem]
    return export_pieces(export, values.shape, values.dtype, [values], step.settings.words_per_line)
