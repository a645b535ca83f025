"""An ONNX model as a buffer CSV of its named tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from tilewright.allocator.formats.buffer_csv import BufferCsv
from tilewright.allocator.formats.csv_table import table_from_rows
from tilewright.allocator.formats.models.detection import ModelFile
from tilewright.allocator.formats.models.onnx.external import data_files
from tilewright.allocator.formats.models.settings import ModelSettings
from tilewright.allocator.formats.models.timeline import Timeline
from tilewright.allocator.problem import ADDRESS_LIMIT, Memory, Problem
from tilewright.errors import TilewrightError, install_command
from tilewright.native.child import ChildDiedError, call_in_child

_ALIGNMENT = 64
_SECONDS = 300


@dataclass(frozen=True)
class OnnxModel(BufferCsv, ModelFile):
    unapplied: tuple[str, ...]

    @property
    def warnings(self) -> list[str]:
        return list(self.unapplied)


def read_onnx(
    data: bytes, path: Path, capacity: int | None, memories: tuple[Memory, ...], settings: ModelSettings
) -> OnnxModel:
    name = str(path)
    if settings.split or settings.max_extra_work is not None:
        raise TilewrightError(
            f"{name}: only a .tflite model can be split. Leave split and max_extra_work out."
        )
    if not find_spec("onnx"):
        raise TilewrightError(f"{name}: reading it needs onnx. Install it with `{install_command('onnx')}`.")
    try:
        # A damaged attribute, such as a stride of 0, can make ONNX's inference end its process.
        timeline = call_in_child(
            trace, data, dict(settings.shapes), data_files(path), settings.fuse_qdq, seconds=_SECONDS
        )
    except ChildDiedError as error:
        raise TilewrightError(f"{name}: the onnx library {error} on it. Export the model again.") from None
    except TilewrightError as error:
        raise TilewrightError(f"{name}: {error}") from None
    buffers = timeline.buffers(_ALIGNMENT, settings.in_place)
    for call in timeline.calls:
        if size := call.stated(settings.scratch):
            buffers.append(call.scratch_buffer(size, _ALIGNMENT))
    if sum(buffer.size + _ALIGNMENT for buffer in buffers) >= ADDRESS_LIMIT:
        largest = max(buffers, key=lambda buffer: buffer.size)
        raise TilewrightError(f"{name}: its tensors add up to 2^62 bytes or more. Check {largest.label}.")
    rows = [
        {
            "id": each.label,
            "lower": each.lower,
            "upper": each.upper,
            "size": each.size,
            "alignment": _ALIGNMENT,
        }
        | ({"alias_of": each.alias and buffers[each.alias.host].label} if settings.in_place else {})
        for each in buffers
    ]
    problem = (
        Problem(tuple(buffers), memories=memories)
        if memories
        else Problem(tuple(buffers)).with_capacity(capacity)
    )
    unapplied = (*timeline.notes, *timeline.unapplied(settings.scratch))
    return OnnxModel(problem, table_from_rows(rows, name), frozenset(), unapplied)


def trace(
    data: bytes,
    shapes: Mapping[str, Sequence[int]],
    files: Mapping[str, Path] | None = None,
    fuse_qdq: bool = False,
) -> Timeline:
    """`files` are those of the model's data files that exist."""
    import onnx.inliner
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

    from tilewright.allocator.formats.models.onnx.walk import GraphTracer

    try:
        model = onnx.load_model_from_string(data)
        if not (model.graph.output and model.opset_import):
            raise ValueError("it has no graph, or no operator set")
        model = onnx.inliner.inline_local_functions(model) if model.functions else model
        return GraphTracer(model, shapes, files or {}, fuse_qdq).timeline()
    # The library has no one class for what it finds wrong.
    except (
        DecodeError,
        onnx.checker.ValidationError,
        ArithmeticError,
        LookupError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise TilewrightError(f"is not a usable ONNX model ({str(error)[:200]}). Export it again.") from None
