"""Reading one of a product's inputs into the store."""

import json
from dataclasses import replace
from itertools import zip_longest
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from blake3 import blake3

from tilewright.arithmetic.elements import I64, Elements, ElementType, is_wide, narrowest_type
from tilewright.arithmetic.stacking import Stacking
from tilewright.arithmetic.systems import MAX_EXACT_BITS
from tilewright.arithmetic.validation import SystemValidator, with_validator
from tilewright.errors import TilewrightError
from tilewright.formats.matrices.matrix import open_matrix
from tilewright.formats.matrices.source import (
    Expected,
    MatrixSource,
    MatrixStream,
    Pieces,
    Shape,
    element_place,
    stored_shape,
)
from tilewright.formats.matrices.vectors import read_floats, read_vector
from tilewright.formats.npy import shape_text
from tilewright.formats.units import MIB
from tilewright.kinds.product.record import Record, StoredInput
from tilewright.kinds.product.settings import Multiplying
from tilewright.kinds.product.sources import MATRIX_KEYS, SCALE
from tilewright.pipeline.layout import STORE
from tilewright.pipeline.meter import ELEMENTS
from tilewright.pipeline.step import JobStep
from tilewright.store.tensors import Store

# How Tilewright's own CSV files are read, so that no row can look like a header.
OWN_CSV: dict[str, Any] = {"format": "csv", "header": False, "index": False, "delimiter": ",", "decimal": "."}

_LEAST_READING_MEMORY = 16 * MIB

ProductStep = JobStep[Multiplying]


def store_of(step: JobStep[Any]) -> Store:
    return Store(step.workspace.results / STORE)


def name_of(step: ProductStep, key: str) -> str:
    """What messages call an input."""
    if step.job.has_input(key):
        return str(step.input_path(key))
    options = step.settings.sources[key]
    return MatrixSource(**options).name if isinstance(options, dict) else f"`{key}`"


def source_of(step: ProductStep, key: str) -> MatrixSource:
    path = str(step.input_path(key)) if step.job.has_input(key) else None
    options = step.settings.sources[key]
    if step.inputs.upstream.get(key, "").endswith("/product.csv"):
        options = OWN_CSV | {"shape": _upstream_shape(step, key)} | options
    return MatrixSource(path=path, **options)


def _upstream_shape(step: ProductStep, key: str) -> tuple[int, ...]:
    """A CSV file does not say whether it holds a vector, a matrix or a stack."""
    path = step.input_path(key).with_name("manifest.json")
    content = path.read_bytes()
    step.read[f"../{path.parent.name}/{path.name}"] = blake3(content).hexdigest()
    return Record.from_document(json.loads(content)).stacking.shape


def ingest(step: ProductStep, key: str, stacking: Stacking | None = None) -> StoredInput:
    """All but the operands need the `stacking` of their product."""

    def read(_: Path | None) -> StoredInput:
        if key in MATRIX_KEYS or stacking is None:
            return _store_matrix(step, key, stacking if key == "claimed" else None)
        return _store_scale(step, stacking) if key == SCALE else _store_offsets(step, key, stacking)

    return step.read_input(key, read) if step.job.has_input(key) else read(None)


def _store_matrix(step: ProductStep, key: str, claimed: Stacking | None) -> StoredInput:
    settings, store, source = step.settings, store_of(step), source_of(step, key)
    memory = max(settings.memory, _LEAST_READING_MEMORY)
    expected = Expected(claimed.shape, _claimed_word(settings)) if claimed else None

    def put(validator: SystemValidator) -> StoredInput:
        with open_matrix(source, store.directory, memory, validator, expected) as stream:
            shape = stream.array_shape
            if claimed and shape in claim_shapes(claimed):
                shape = claimed.shape
            pieces, plain = _with_progress(step, stream), settings.schedule == "striped"
            tensor = store.put(stored_shape(shape), pieces, dtype=validator.dtype, plain=plain)
        notes, other_dtype = tuple(stream.notes), stream.other_dtype if claimed else None
        return StoredInput(tensor.root, shape, validator.reduced, validator.magnitude, notes, other_dtype)

    return with_validator(settings.system, put, claim=claimed is not None)[0]


def claim_shapes(stacking: Stacking) -> list[Shape]:
    """A table may hold the rows of a stack, and a vector, a row and a column may stand for each other."""
    shapes = [stacking.shape, stacking.stacked_shape, stacking.stored_shape]
    return [*shapes, (prod(stacking.shape),)] if 1 in stacking.stacked_shape else shapes


def _claimed_word(settings: Multiplying) -> ElementType:
    """How a result's values are written where the file does not say."""
    system = settings.system
    if settings.requantize:
        return np.dtype(settings.requantize.dtype)
    if system.dtype is None:
        return narrowest_type(0, 1 << 2 * MAX_EXACT_BITS)
    return system.dtype if system.wraps else np.dtype(f"<u{system.dtype.itemsize}")


def _with_progress(step: ProductStep, stream: MatrixStream) -> Pieces:
    done, total = 0, prod(stream.array_shape)
    with step.progress(ELEMENTS) as progress:
        for piece in stream.pieces:
            yield piece
            progress(done := done + len(piece), total)


def _store_offsets(step: ProductStep, key: str, stacking: Stacking) -> StoredInput:
    given = step.settings.sources[key]
    notes: list[str] = []

    def read(validator: SystemValidator) -> Elements:
        if isinstance(given, dict):
            return read_vector(source_of(step, key), validator, notes.append)
        return validator.validate(np.array([given], object), lambda _: f"`{key}`")

    values, validator = with_validator(step.settings.system, read)
    if is_wide(values.dtype):
        raise TilewrightError(f"{name_of(step, key)}: is over 64 bits wide. Give values that int64 holds.")
    stored = _store_vector(step, _as_list(step, key, values, stacking), notes)
    return replace(stored, reduced=validator.reduced, magnitude=validator.magnitude)


def _store_scale(step: ProductStep, stacking: Stacking) -> StoredInput:
    """The store holds integers, so it gets the bits of float64 values."""
    given = step.settings.sources[SCALE]
    notes: list[str] = []
    scale = (
        _as_list(step, SCALE, read_floats(source_of(step, SCALE), notes.append), stacking)
        if isinstance(given, dict)
        else np.array([float(given)])
    )
    if not (is_valid := (scale > 0) & (scale <= float(np.finfo(np.float32).max))).all():
        index = int(is_valid.argmin())
        raise TilewrightError(
            f"{name_of(step, SCALE)}, {element_place(index)}: {scale[index]} is not a scale. "
            "Give a positive number that float32 holds."
        )
    return _store_vector(step, scale.view(I64), notes)


def _as_list(step: ProductStep, key: str, values: Elements, stacking: Stacking) -> Elements:
    """Axes mean what they do in NumPy. Where NumPy would refuse them, one row or column is a list."""
    is_left = key == "left.zero_point"
    wanted = (*stacking.left_stack, stacking.rows, 1) if is_left else (1, stacking.columns)
    applied_to = {
        "left.zero_point": (*stacking.left_stack, stacking.rows, stacking.depth),
        "right.zero_point": (*stacking.right_stack, stacking.depth, stacking.columns),
    }.get(key, (*stacking.stack, stacking.rows, stacking.columns))
    if values.ndim == 1:
        return values
    if _broadcasts(values.shape, wanted):
        return (np.broadcast_arrays(values, np.broadcast_to(0, wanted))[0] if is_left else values).ravel()
    is_list = values.size == max(values.shape) and (values.ndim < 3 or stacking.count == 1)
    if (is_list or (is_left and values.shape == wanted[:-1])) and not _broadcasts(values.shape, applied_to):
        return values.ravel()
    raise TilewrightError(
        f"{name_of(step, key)}: has the shape {shape_text(values.shape)}, but `{key}` has one value for each "
        f"{'row' if is_left else 'column'}. Give a vector, or a shape that broadcasts to "
        f"{shape_text(wanted)}."
    )


def _broadcasts(shape: Shape, target: Shape) -> bool:
    sides = zip_longest(reversed(shape), reversed(target), fillvalue=1)
    return all(side in (1, target_side) for side, target_side in sides)


def _store_vector(step: ProductStep, values: Elements, notes: list[str]) -> StoredInput:
    tensor = store_of(step).put((1, len(values)), [values], dtype=values.dtype)
    return StoredInput(tensor.root, values.shape, notes=tuple(notes))


def copy_foreign(step: JobStep[Any], root: str) -> StoredInput:
    theirs = Store(step.settings.store).open(root)
    tensor = store_of(step).put(theirs.shape, theirs.pieces(), theirs.chunk_bytes, plain=True)
    return StoredInput(tensor.root, tensor.shape)
