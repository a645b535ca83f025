"""Allocating and checking the tensors of a .tflite or ONNX model."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from tilewright.allocator.allocation import Allocation
from tilewright.allocator.formats.models.detection import model_format
from tilewright.allocator.formats.models.reading import read_model
from tilewright.allocator.formats.models.tflite.model import TfliteModel
from tilewright.allocator.formats.models.tflite.runtime import measure
from tilewright.allocator.formats.models.timeline import with_aliases_used
from tilewright.allocator.formats.sources import BufferFile, read_placement
from tilewright.allocator.proofs.checker import Violation, check_spans
from tilewright.allocator.solve import solve
from tilewright.errors import TilewrightError
from tilewright.progress import Progress
from tilewright.urls.url import as_path


def solve_model(model: BufferFile, seconds: float, progress: Progress) -> tuple[BufferFile, Allocation]:
    if not isinstance(model, TfliteModel):
        return model, solve(model.problem, seconds, progress)
    if model.settings.split:
        from tilewright.allocator.strips.split import split_model

        result, answer = split_model(model, seconds, progress)
    else:
        result, answer = model, _plan(model, seconds, progress)
    if answer.addresses is None:
        return result, answer
    regions = answer.split.regions if answer.split else []
    joined = [model.file.operators[region.last].outputs[0] for region in regions]
    measured = measure(model.file.data, result.placed_bytes(answer.addresses), joined)
    return result, replace(answer, measured=measured)


def _plan(model: TfliteModel, seconds: float, progress: Progress) -> Allocation:
    """Minimize the height even if there is a capacity, and add the effect on the arena."""
    capacity = model.capacity
    answer = solve(model.problem.with_capacity(None), seconds if capacity is None else seconds / 2, progress)
    if capacity is not None and (answer.height or 0) > capacity:
        answer = solve(model.problem, seconds / 2, progress)
    answer = replace(answer, capacity=capacity, _problem=model.problem)
    if answer.addresses is None:
        return answer
    plan = model.evaluate_plan(answer.addresses)
    if capacity is not None and plan.head_after > capacity:
        reason = (
            f"The buffers fit, but no plan can be written that keeps the head of {plan.head_after:,} bytes "
            f"within {capacity:,}. {plan.reason or 'The runtime places the tensors of later subgraphs.'}"
        )
        return replace(answer, status="unknown", reason=reason, addresses=None, height=None, optimal=None)
    return replace(answer, arena=plan)


def check_model(model: BufferFile, placement: Any, warn: Callable[[str], None]) -> list[Violation]:
    if isinstance(model, TfliteModel) and placement is None:
        return model.violations()
    if isinstance(model, TfliteModel) and model_format(placement) == "tflite":
        return _placed_copy(model, as_path(placement)).violations()
    if placement is None:
        raise TilewrightError("An ONNX model holds no placement. Name the placed CSV after it.")
    spans, memory_names = read_placement(placement, model.problem, warn)
    return check_spans(
        with_aliases_used(model.problem, list(zip(memory_names, spans, strict=True))), spans, memory_names
    )


def _placed_copy(model: TfliteModel, path: Path) -> TfliteModel:
    placed = read_model(path, model.capacity, (), model.settings)
    assert isinstance(placed, TfliteModel)
    if placed.file.structure != model.file.structure:
        raise TilewrightError(
            f"{path}: has other tensors or operators. "
            "Give a placed copy of the model, or check a split one alone."
        )
    return placed
