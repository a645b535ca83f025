"""From a TFLite Micro model to a plan that does no harm."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from tilewright.allocator.models.reading import read_model
from tilewright.allocator.models.tflite.model import TfliteModel
from tilewright.allocator.models.tflite.runtime import measure
from tilewright.allocator.problem import Problem
from tilewright.allocator.proofs.checker import Violation
from tilewright.allocator.result import Allocation
from tilewright.errors import TilewrightError


def plan_model(model: TfliteModel, solve: Callable[[Problem, float], Allocation]) -> Allocation:
    """The lowest placement, even within a capacity, and what it does to the arena.

    `solve` is given a problem and its share of the time.
    """
    capacity = model.capacity
    answer = solve(model.problem.with_capacity(None), 1 if capacity is None else 0.5)
    if capacity is not None and (answer.height or 0) > capacity:
        answer = solve(model.problem, 0.5)
    answer = replace(answer, capacity=capacity, _problem=model.problem)
    if answer.addresses is None:
        return answer
    plan = model.judge(answer.addresses)
    if capacity is not None and plan.head_after > capacity:
        reason = (
            f"The buffers fit, but no plan can be written that keeps the head of {plan.head_after:,} bytes "
            f"within {capacity:,}. {plan.reason or 'The runtime places the tensors of later subgraphs.'}"
        )
        return replace(answer, status="unknown", reason=reason, addresses=None, height=None, optimal=None)
    main = model.file.subgraphs[0]
    measured = measure(
        model.file.data, model.placed_bytes(answer.addresses), len(main.inputs), len(main.outputs)
    )
    return replace(answer, arena=plan, measured=measured)


def check_plan(model: TfliteModel, placed_path: Any = None) -> list[Violation]:
    """The rules that the model's plan breaks, or the plan in a placed copy of it."""
    if placed_path is None:
        return model.violations()
    placed, own = read_model(Path(placed_path), None, (), model.settings), model.file
    assert isinstance(placed, TfliteModel)
    if (placed.file.tensors, placed.file.subgraphs) != (own.tensors, own.subgraphs):
        raise TilewrightError(
            f"{placed_path}: has other tensors or operators. Give a placed copy of the model."
        )
    return replace(placed, capacity=model.capacity).violations()
