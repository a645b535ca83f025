"""Reading one of a product's inputs into the store."""

import json
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from math import prod
from typing import Any, TypeVar

import numpy as np
from blake3 import blake3

from tilewright.arithmetic.elements import ElementType, narrowest_type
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
    stored_shape,
)
from tilewright.formats.matrices.sparse import entries_of
from tilewright.formats.units import MIB
from tilewright.kinds.product.parameters import corners_stream, load_layer, read_parameter
from tilewright.kinds.product.record import Record, StoredInput
from tilewright.kinds.product.settings import Multiplying
from tilewright.kinds.product.sources import MATRIX_KEYS, PARAMETER_KEYS
from tilewright.pipeline.layout import STORE
from tilewright.pipeline.meter import ELEMENTS
from tilewright.pipeline.step import JobStep
from tilewright.store.bucket import store_at
from tilewright.store.sparse.tensor import SparseTensor, put_segments
from tilewright.store.tensors import Store

# How Tilewright's own CSV files are read, so that no row can look like a header.
OWN_CSV: dict[str, Any] = {"format": "csv", "header": False, "index": False, "delimiter": ",", "decimal": "."}

_LEAST_READING_MEMORY = 16 * MIB

ProductStep = JobStep[Multiplying]
Result = TypeVar("Result")


def store_of(step: JobStep[Any]) -> Store:
    return store_at(step.workspace.results / STORE)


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
    """All but the operands that are files need the `stacking` of their product."""

    if key in MATRIX_KEYS or stacking is None:
        return while_unchanged(step, key, partial(_store_matrix, step, key, stacking))
    return while_unchanged(step, key, partial(_store_parameter, step, key, stacking))


def while_unchanged(step: ProductStep, key: str, read: Callable[[], Result]) -> Result:
    return step.read_input(key, lambda _: read()) if step.job.has_input(key) else read()


def _store_matrix(step: ProductStep, key: str, stacking: Stacking | None) -> StoredInput:
    settings, store, source = step.settings, store_of(step), source_of(step, key)
    memory = max(settings.memory, _LEAST_READING_MEMORY)
    claimed = stacking if key == "claimed" else None
    expected = (
        Expected(claimed.shape, _claimed_word(settings), settings.system.has_wide_residues)
        if claimed
        else None
    )

    def put(validator: SystemValidator) -> StoredInput:
        with (
            nullcontext(_corners(step, key, stacking, validator))
            if stacking and source.fill == "corners"
            else open_matrix(source, store.directory, memory, validator, expected)
        ) as stream:
            shape = stream.array_shape
            if claimed and shape in claim_shapes(claimed):
                shape = claimed.shape
            if source.stays_sparse:
                return _store_entries(step, source.name, stream, shape, validator)
            pieces, plain = _with_progress(step, stream), settings.schedule == "striped"
            tensor = store.put(stored_shape(shape), pieces, dtype=validator.dtype, plain=plain)
            undefined = store.put(tensor.shape, stream.undefined).root if stream.undefined else None
        notes, other_dtype = tuple(stream.notes), stream.other_dtype if claimed else None
        return StoredInput(
            tensor.root,
            shape,
            validator.reduced,
            validator.magnitude,
            notes,
            other_dtype,
            stream.word,
            undefined,
        )

    return with_validator(settings.system, put, claim=claimed is not None)[0]


def _store_entries(
    step: ProductStep, name: str, stream: MatrixStream, shape: Shape, validator: SystemValidator
) -> StoredInput:
    if len(shape) > 2:
        raise TilewrightError(
            f"{name}: is a stack of matrices, and a sparse product takes matrices and vectors. "
            "Multiply them one by one, or remove `result: sparse`."
        )
    store = store_of(step)
    segments = put_segments(store.blobs, entries_of(stream), validator.dtype)
    if stream.undefined:
        raise TilewrightError(f"{name}: has undefined bits. Check it without `result: sparse` to see where.")
    tensor = SparseTensor.of(store, stored_shape(shape), segments, validator.dtype)
    return StoredInput(
        tensor.root,
        shape,
        validator.reduced,
        validator.magnitude,
        tuple(stream.notes),
        segments=tensor.index,
        entries=tensor.count,
    )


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
    return (
        system.dtype if system.wraps or system.has_wide_residues else np.dtype(f"<u{system.dtype.itemsize}")
    )


def _with_progress(step: ProductStep, stream: MatrixStream) -> Pieces:
    done, total = 0, prod(stream.array_shape)
    with step.progress(ELEMENTS) as progress:
        for piece in stream.pieces:
            yield piece
            progress(done := done + len(piece), total)


def _store_parameter(step: ProductStep, key: str, stacking: Stacking) -> StoredInput:
    given = step.settings.sources[key]
    read = read_parameter(
        key, source_of(step, key) if isinstance(given, dict) else given, stacking, step.settings
    )
    table, validator = read.table, read.validator
    tensor = store_of(step).put((len(table), table.shape[1]), [table.ravel()], dtype=table.dtype)
    shape = table.shape[len(table) == 1 :]
    return StoredInput(tensor.root, shape, validator.reduced, validator.magnitude, read.notes, word=read.word)


def _corners(step: ProductStep, key: str, stacking: Stacking, validator: SystemValidator) -> MatrixStream:
    keys = (each for each in PARAMETER_KEYS if each in step.settings.sources)
    tensors = {each: store_of(step).open(ingest(step, each, stacking).root) for each in keys}
    return corners_stream(
        key, stacking, load_layer(tensors, step.settings.requantize), step.settings, validator
    )


def copy_foreign(step: JobStep[Any], root: str) -> StoredInput:
    theirs = Store(step.settings.store).open(root)
    tensor = store_of(step).put(theirs.shape, theirs.pieces(), theirs.chunk_bytes, plain=True)
    return StoredInput(tensor.root, tensor.shape)
