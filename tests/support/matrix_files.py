"""Matrix files as bytes, and reading them back."""

import io
import json

import numpy as np

from tilewright.arithmetic.elements import OBJECT, convert
from tilewright.arithmetic.systems import INT32
from tilewright.arithmetic.validation import with_validator
from tilewright.formats.matrices.matrix import open_matrix
from tilewright.formats.matrices.source import Expected, MatrixSource
from tilewright.formats.npy import gather
from tilewright.formats.units import MIB

VALUES = np.array([[5, -7, 100], [0, 12, -128], [3, 1, 127], [9, 8, 4]])


class Reader:
    """Reads bytes, text or a path as nested lists. `claim` is the result's shape and type."""

    def __init__(self, folder):
        self.folder = folder

    def save(self, content, name="matrix"):
        if not isinstance(content, str | bytes):
            return str(content)
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return str(self.folder / name)

    def __call__(self, content, name="matrix", memory=16 * MIB, system=INT32, claim=None, **options):
        source = MatrixSource(content if content is None else self.save(content, name), **options)
        expected = claim and Expected(claim[0], np.dtype(claim[1]))

        def read(validator):
            with open_matrix(source, self.folder, memory, validator, expected) as stream:
                elements = gather(stream.array_shape, stream.pieces, validator.dtype)
                self.undefined = stream.undefined and np.concatenate([*stream.undefined]).tolist()
            self.notes = list(stream.notes)
            return elements

        elements, self.validator = with_validator(system, read, claim=bool(claim))
        return convert(elements, OBJECT).tolist()


def npy(array, save=np.save):
    save(file := io.BytesIO(), array)
    return file.getvalue()


def npz(**arrays):
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file.getvalue()


def safetensors(**arrays):
    header, data = {"__metadata__": {"by": "test"}}, b""
    for name, (kind, array) in arrays.items():
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": kind, "shape": list(array.shape), "data_offsets": offsets}
        data += array.tobytes()
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def table(rows=VALUES, delimiter=",", cell=str):
    return "".join(delimiter.join(map(cell, row)) + "\n" for row in np.asarray(rows).tolist())


def market(kind, body):
    return f"%%MatrixMarket matrix {kind}\n% a comment\n{body}"
