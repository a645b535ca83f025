"""Pieces of program that several builders need."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from tilewright.spatial.program.nodes import Instruction, Node, Operand, compute, map_operands, repeat

AnyLoop = TypeVar("AnyLoop")


def moved(operand: Operand, offset: int = 0, /, **coefficients: int) -> Operand:
    """The operand with `offset` and `coefficients` added to its own."""
    terms = dict(operand.coefficients)
    for variable, coefficient in coefficients.items():
        terms[variable] = terms.get(variable, 0) + coefficient
    return Operand(operand.region, operand.offset + offset, tuple(term for term in terms.items() if term[1]))


def substitute(body: Iterable[Node], variable: str, offset: int, /, **terms: int) -> tuple[Node, ...]:
    """Replaces a variable by `offset + sum(coefficient * other variable)`."""

    def change(operand: Operand) -> Operand:
        if not (stride := dict(operand.coefficients).get(variable)):
            return operand
        scaled = {name: stride * coefficient for name, coefficient in terms.items()}
        return moved(moved(operand, **{variable: -stride}), stride * offset, **scaled)

    return map_operands(body, change)


def block_loops(
    loop: Callable[..., AnyLoop], variable: str, extent: int, size: int, body: Callable[[int], Iterable[Any]]
) -> Iterator[AnyLoop]:
    """A `Loop` or `PhaseLoop` over the whole blocks, and one for a ragged edge. `body` takes their size."""
    whole, rest = divmod(extent, size)
    if whole:
        yield loop(variable, 0, whole, tuple(body(size)))
    if rest:
        yield loop(variable, whole, 1, tuple(body(rest)))


def add_products(
    variable: str, count: int, multiply: Instruction, start: Operand, running: Operand, result: Operand
) -> list[Node]:
    """`result = start + products`, in order. Between the first and last addition the sum is `running`."""
    assert multiply.dst is not None
    product = multiply.dst

    def step(source: Operand, destination: Operand) -> list[Node]:
        return [multiply, compute("add", destination, source, product)]

    if count == 1 or start == running == result:
        return [repeat(variable, count, *step(start, result))]
    return [
        *substitute(step(start, running), variable, 0),
        repeat(variable, count - 2, *substitute(step(running, running), variable, 1, **{variable: 1})),
        *substitute(step(running, result), variable, count - 1),
    ]
