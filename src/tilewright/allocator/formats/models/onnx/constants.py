"""The tensors that an ONNX model stores, in itself or in a file beside it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnx import TensorProto

from tilewright.allocator.formats.models.onnx.values import Value, of_tensor
from tilewright.errors import TilewrightError

_POINTER = b"version https://git-lfs"


def of_stored(tensor: Any, name: str, files: Mapping[str, Path]) -> Value:
    """Only a small tensor can hold a shape, so no other is read from its file."""
    value = of_tensor(tensor)
    if value.data is None or tensor.data_location != TensorProto.EXTERNAL:
        return value
    entries = {each.key: each.value for each in tensor.external_data}
    location, size = entries.get("location", ""), value.size or 0
    if location not in files:
        return replace(
            value, data=None, withheld=f"{name} is in {location}, which is not in the model's folder"
        )
    try:
        with files[location].open("rb") as file:
            is_pointer = file.read(len(_POINTER)) == _POINTER
            file.seek(int(entries.get("offset", 0)))
            part = file.read(size)
    except OSError as error:
        raise TilewrightError(f"cannot read {location} ({error.strerror}). Check that file.") from None
    if is_pointer or len(part) < size:
        fault = "a Git LFS pointer" if is_pointer else "too short"
        return replace(value, data=None, withheld=f"{name} is in {location}, which is {fault}")
    return of_tensor(TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=part))
