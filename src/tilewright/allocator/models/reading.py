"""Telling a model from a buffer list, and reading it."""

import os
import re
from pathlib import Path
from typing import Literal

from tilewright.allocator.models.onnx.model import OnnxModel, read_onnx
from tilewright.allocator.models.settings import ModelSettings
from tilewright.allocator.models.tflite.model import TfliteModel, read_tflite
from tilewright.allocator.problem import Memory
from tilewright.errors import TilewrightError
from tilewright.formats.compression import open_input, read_input
from tilewright.formats.foreign import START_BYTES, foreign_kind
from tilewright.formats.units import GIB

Format = Literal["tflite", "onnx"]

# Neither a FlatBuffer nor a protobuf can be larger.
_MOST_BYTES = 2 * GIB
# The IR version, and then the tag of one of the model's other fields.
_ONNX_START = re.compile(rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]")
_NAMES = {".tflite": "a TFLite", ".onnx": "an ONNX"}


def model_format(source: object) -> Format | None:
    """By a file's first bytes. A pipe is never a model, since looking would use those up."""
    if not isinstance(source, str | os.PathLike) or not os.path.isfile(source):  # noqa: PTH113 (never raises)
        return None
    with open_input(path := Path(os.fsdecode(source))) as stream:
        start = stream.read(START_BYTES)
    if start[4:8] == b"TFL3":
        return "tflite"
    if _ONNX_START.match(start):
        return "onnx"
    if expected := _NAMES.get(path.suffix.lower()):
        kind = foreign_kind(start)
        complaint = f"is {kind.name}, not" if kind else "does not start like"
        remedy = kind.remedy if kind and kind.remedy else "Copy or export it again"
        raise TilewrightError(f"{path}: {complaint} {expected} model. {remedy}.")
    return None


def read_model(
    path: Path, capacity: int | None, memories: tuple[Memory, ...], settings: ModelSettings
) -> TfliteModel | OnnxModel:
    if path.stat().st_size > _MOST_BYTES:
        raise TilewrightError(
            f"{path}: is over 2 GiB, which no model file can be. Check that it is the right one."
        )
    data = read_input(path, _MOST_BYTES)
    if data[4:8] != b"TFL3":
        return read_onnx(data, str(path), capacity, memories, settings)
    if memories:
        raise TilewrightError(f"{path}: TFLite Micro plans one arena. Give a capacity in place of memories.")
    return read_tflite(data, str(path), capacity, settings)
