"""Reading a model of either format."""

from pathlib import Path

from tilewright.allocator.formats.models.onnx.model import OnnxModel, read_onnx
from tilewright.allocator.formats.models.settings import ModelSettings
from tilewright.allocator.formats.models.tflite.model import TfliteModel, read_tflite
from tilewright.allocator.problem import Memory
from tilewright.errors import TilewrightError
from tilewright.formats.compression import read_input
from tilewright.formats.units import GIB

# Neither a FlatBuffer nor a protobuf can be larger.
_MOST_BYTES = 2 * GIB


def read_model(
    path: Path, capacity: int | None, memories: tuple[Memory, ...], settings: ModelSettings
) -> TfliteModel | OnnxModel:
    if path.stat().st_size > _MOST_BYTES:
        raise TilewrightError(
            f"{path}: is over 2 GiB, which no model file can be. Check that it is the right one."
        )
    data = read_input(path, _MOST_BYTES)
    if data[4:8] != b"TFL3":
        return read_onnx(data, path, capacity, memories, settings)
    if memories:
        raise TilewrightError(f"{path}: TFLite Micro plans one arena. Give a capacity in place of memories.")
    return read_tflite(data, str(path), capacity, settings)
