"""Keeps the calls that take two tensors working, until their callers have moved to expressions."""

from collections.abc import Callable
from typing import Any, TypeVar

from tilewright.arithmetic.expression import Expression
from tilewright.store.tensors import Tensor

Result = TypeVar("Result")


def ignoring_operands(function: Callable[..., Result]) -> Callable[..., Result]:
    def call(*arguments: Any, **options: Any) -> Result:
        if function.__name__ == "discard_checkpoints":
            return function(*arguments[:2], arguments[-1])
        return function(*(each for each in arguments if not isinstance(each, Tensor)), **options)

    return call


def taking_operands(make_plan: Callable[..., Result]) -> Callable[..., Result]:
    def by_schedule(
        left: Tensor, right: Tensor, memory: int, schedule: str = "grid", lanes: int = 1, **options: Any
    ) -> Any:
        from tilewright.gemm.mfenx.plan import striped_plan

        expression = Expression.of(left, right)
        if schedule == "grid":
            return make_plan(expression, memory)
        return striped_plan(expression, memory, lanes, **options)

    def call(*arguments: Any, **options: Any) -> Result:
        return (by_schedule if isinstance(arguments[0], Tensor) else make_plan)(*arguments, **options)

    return call
