"""What a program is made of: regions, instructions and counted loops."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tilewright.errors import TilewrightError

SOURCE_COUNTS = {
    "set": 0,
    "recv": 0,
    "send": 1,
    "copy": 1,
    "add": 2,
    "sub": 2,
    "mul": 2,
    "div": 2,
    "cmp": 2,
    "select": 3,
}
PREDICATES = ("lt", "le", "gt", "ge", "eq", "ne")


class Region(NamedTuple):
    name: str
    words: int

    def words_by_memory(self) -> tuple[Any, Any]:
        """A serial program has a single address space, which holds the whole region."""
        return [0], [self.words]


class Operand(NamedTuple):
    """The word `offset + sum(coefficient * variable)` of a region."""

    region: str
    offset: int = 0
    coefficients: tuple[tuple[str, int], ...] = ()


class Instruction(NamedTuple):
    op: str
    dst: Operand | None
    src: tuple[Operand, ...] = ()
    imm: int | None = None
    predicate: str | None = None

    @property
    def operands(self) -> tuple[Operand, ...]:
        """The operands in the order in which they are accessed."""
        return self.src if self.dst is None else (*self.src, self.dst)

    def mapped(self, change: Callable[[Operand], Operand]) -> "Instruction":
        sources = tuple(map(change, self.src))
        return Instruction(self.op, self.dst and change(self.dst), sources, self.imm, self.predicate)


@dataclass(frozen=True)
class Work:
    """The instructions and tape words of one run of some nodes, and the number of `nodes` in their text."""

    instructions: int
    input_words: int
    output_words: int
    nodes: int

    def __add__(self, other: "Work") -> "Work":
        return Work(
            self.instructions + other.instructions,
            self.input_words + other.input_words,
            self.output_words + other.output_words,
            self.nodes + other.nodes,
        )


@dataclass(frozen=True)
class Loop:
    variable: str
    start: int
    count: int
    body: tuple["Node", ...]
    iteration: Work = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "iteration", measure(self.body))

    @property
    def instructions(self) -> int:
        return self.count * self.iteration.instructions


Node = Instruction | Loop


class NodeError(TilewrightError):
    """An error in one instruction. The caller, which has the whole program, adds its path."""

    def __init__(self, instruction: Instruction, operand: Operand, problem: str) -> None:
        super().__init__(problem)
        self.instruction = instruction
        self.operand = operand


def measure(body: Sequence[Node]) -> Work:
    loops = [node for node in body if isinstance(node, Loop)]
    ops = [node.op for node in body if not isinstance(node, Loop)]
    return Work(
        instructions=len(ops) + sum(loop.instructions for loop in loops),
        input_words=ops.count("recv") + sum(loop.count * loop.iteration.input_words for loop in loops),
        output_words=ops.count("send") + sum(loop.count * loop.iteration.output_words for loop in loops),
        nodes=len(body) + sum(loop.iteration.nodes for loop in loops),
    )


def walk(body: Sequence[Node], path: str = "body") -> Iterator[tuple[str, Node]]:
    """Every node in the order of the text, with its path in the file."""
    for index, node in enumerate(body):
        yield f"{path}[{index}]", node
        if isinstance(node, Loop):
            yield from walk(node.body, f"{path}[{index}].body")


def executed(body: Iterable[Node]) -> Iterator[Instruction]:
    """The instructions that execute at least once, in the order of the text."""
    for node in body:
        if isinstance(node, Instruction):
            yield node
        elif node.count:
            yield from executed(node.body)


def map_operands(body: Iterable[Node], change: Callable[[Operand], Operand]) -> tuple[Node, ...]:
    """`change` is called in the order of the text, on an instruction's sources before its destination."""
    return tuple(
        replace(node, body=map_operands(node.body, change)) if isinstance(node, Loop) else node.mapped(change)
        for node in body
    )


def at(region: str, offset: int = 0, /, **coefficients: int) -> Operand:
    return Operand(region, offset, tuple(coefficients.items()))


def repeat(variable: str, count: int, *body: Node) -> Loop:
    return Loop(variable, 0, count, body)


def compute(op: str, dst: Operand, *src: Operand) -> Instruction:
    return Instruction(op, dst, src)


def assign(dst: Operand, bits: int) -> Instruction:
    return Instruction("set", dst, (), bits)


def receive(dst: Operand) -> Instruction:
    return Instruction("recv", dst)


def send(src: Operand) -> Instruction:
    return Instruction("send", None, (src,))
