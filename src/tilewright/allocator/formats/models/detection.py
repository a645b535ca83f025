"""Telling a model from a buffer list. Every allocation imports this, so it loads no reader."""

import os
import re
from typing import Literal

from tilewright.errors import TilewrightError
from tilewright.formats.compression import open_input
from tilewright.formats.foreign import START_BYTES, foreign_kind
from tilewright.urls.url import as_path, is_file

# The IR version, and then the tag of one of the model's other fields.
_ONNX_START = re.compile(rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]")
_NAMES = {".tflite": "a TFLite", ".onnx": "an ONNX"}


class ModelFile:
    """Marks a `BufferFile` that was read from a model."""

    @property
    def lacks_plan(self) -> bool:
        """Whether it could carry a plan, but does not."""
        return False


def model_format(source: object) -> Literal["tflite", "onnx"] | None:
    """By a file's first bytes. A pipe is never a model, since looking would use those up."""
    if not isinstance(source, str | os.PathLike) or not is_file(path := as_path(source)):
        return None
    with open_input(path) as stream:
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
