"""`.safetensors` files."""

from math import prod

import numpy as np

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.dense import dense_stream, with_file_areas
from tilewright.formats.matrices.reading import Reading
from tilewright.formats.matrices.source import MatrixStream, Pieces, checked_shape
from tilewright.formats.npy import ArrayHeader, read_elements
from tilewright.formats.text import parse_json
from tilewright.formats.units import MIB

_MAX_HEADER_BYTES = 16 * MIB
_TYPES = {
    "BOOL": "?",
    "BF16": "<u2",
    **{f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}


def is_safetensors(reading: Reading) -> bool:
    start = reading.start
    return start[4:9] == b"\0\0\0\0{" and (b'"data_offsets"' in start or b'"__metadata__"' in start)


def read_safetensors(reading: Reading) -> MatrixStream:
    damaged = TilewrightError(
        f"{reading.name}: the .safetensors header is damaged or over 16 MiB. Save the array again."
    )
    stream = reading.closing.enter_context(reading.open())
    length = int.from_bytes(stream.read(8), "little")
    if length > _MAX_HEADER_BYTES:
        raise damaged
    arrays = parse_json(stream.read(length).decode(errors="replace"), reading.name)
    chosen = reading.choose_array([key for key in arrays if key != "__metadata__"])
    name = f"{reading.name}, array {chosen!r}"
    match arrays[chosen]:
        case {"dtype": str(kind), "shape": list(sizes), "data_offsets": [int(start), int(end)]} if (
            start >= 0 and len(sizes) <= 32 and all(type(size) is int for size in sizes)
        ):
            shape = checked_shape(sizes, name)
        case _:
            raise damaged
    if kind not in _TYPES:
        raise TilewrightError(f"{name}: holds values of type {kind}. Give an array of integers.")
    stored = ArrayHeader(shape, False, np.dtype(_TYPES[kind]))
    if end - start != prod(shape) * stored.dtype.itemsize:
        raise damaged

    def pieces() -> Pieces:
        ahead = start
        while ahead and (skipped := stream.read(min(ahead, MIB))):
            ahead -= len(skipped)
        for piece in read_elements(stream, name, stored, ends_file=False):
            yield (piece.astype(np.uint32) << 16).view(np.float32) if kind == "BF16" else piece

    if kind == "BF16":
        return dense_stream(reading, name, stored._replace(dtype=np.dtype(np.float32)), pieces())
    matrix = dense_stream(reading, name, stored, pieces())
    return with_file_areas(matrix, reading, name, stored, stream, start, ends_file=False)
