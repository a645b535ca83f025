"""The values of a .tflite file's constant tensors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.formats.models.flatbuffer import DamagedError
from tilewright.formats.models.tflite import INT4, Tensor, TfliteFile


def numpy_type(tensor: Tensor) -> np.dtype[Any]:
    """The type that holds its values. Raises `TypeError` if NumPy has none."""
    return np.dtype("int8" if tensor.type == INT4 else tensor.type_name)


def constant_values(file: TfliteFile, tensor: Tensor) -> NDArray[Any]:
    """A read-only array of the tensor's shape. int4 values are widened to int8."""
    start, size = tensor.content
    dtype = numpy_type(tensor)
    needed = (tensor.elements + 1) // 2 if tensor.type == INT4 else tensor.elements * dtype.itemsize
    if size < needed or min(tensor.shape, default=0) < 0:
        raise DamagedError(f"the tensor {tensor.name} has {size:,} bytes, where its shape needs {needed:,}")
    values = np.frombuffer(file.data, dtype, needed // dtype.itemsize, start)
    if tensor.type == INT4:
        values = (np.stack([values << 4, values], axis=1) >> 4).ravel()[: tensor.elements]
    return values.reshape(tensor.shape)
