"""A program as a table for the interpreter, with its hot loops set apart for the compiler.

Compiling an instruction takes as long as interpreting it some hundred thousand times. So literals and long
stretches of cold code stay data, and the time spent compiling is bounded by the time that it saves.

The table is a list of 64-bit integers. Its records are:

    instruction   its index in VARIANTS, its sources, its destination, and for `set` the literal
    operand       a position, a number of terms, and (depth, stride) for each term
    NEXT          depth, count, and where the loop's body starts
    CALL          depth, count, iterations per call, instructions per iteration, the function's index,
                  a number of regions and their positions
    HALT

The loop at each depth has a counter, which runs from 0 and is 0 again when the loop has ended.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tilewright.spatial.program.model import SerialProgram
from tilewright.spatial.program.nodes import PREDICATES, SOURCE_COUNTS, Instruction, Loop, Node, Operand

VARIANTS: list[tuple[str, str | None]] = [
    *((op, None) for op in SOURCE_COUNTS),
    *(("cmp", predicate) for predicate in PREDICATES),
]
NEXT, CALL, HALT = range(len(VARIANTS), len(VARIANTS) + 3)
# The state of a run is an array of 64-bit integers, with the loop counters last.
NEXT_RECORD, EXECUTED, RECEIVED, SENT, COUNTERS = range(5)

# The most instructions in one call of compiled code, which cannot wait for its tape or be interrupted.
SLICE_INSTRUCTIONS = 1 << 20
HOT_EXECUTIONS = 100_000
_MOST_KERNEL_NODES = 200
_OPCODES = {variant: index for index, variant in enumerate(VARIANTS)}


@dataclass(frozen=True)
class HotLoop:
    """A loop to compile, the loops around it, and the regions that it uses."""

    loop: Loop
    enclosing: tuple[Loop, ...]
    regions: tuple[str, ...]


@dataclass
class Bytecode:
    table: list[int] = field(default_factory=list)
    kernels: list[HotLoop] = field(default_factory=list)


def resolve(operand: Operand, enclosing: Sequence[Loop]) -> tuple[int, list[tuple[int, int]]]:
    """The operand's word when all counters are 0, and (depth, stride) for each counter that moves it."""
    if not operand.coefficients:
        return operand.offset, []
    coefficients = dict(operand.coefficients)
    strides = [coefficients.get(loop.variable, 0) for loop in enclosing]
    first = operand.offset + sum(stride * loop.start for stride, loop in zip(strides, enclosing, strict=True))
    return first, [
        (depth, stride) for depth, stride in enumerate(strides) if stride and enclosing[depth].count > 1
    ]


def live_operands(loop: Loop, enclosing: tuple[Loop, ...]) -> Iterator[tuple[Operand, tuple[Loop, ...]]]:
    """The operands of a loop's instructions that execute, each with all the loops around it."""
    enclosing = (*enclosing, loop)
    for node in loop.body:
        if isinstance(node, Instruction):
            yield from ((operand, enclosing) for operand in node.operands)
        elif node.instructions:
            yield from live_operands(node, enclosing)


def assemble(program: SerialProgram, hot_executions: int = HOT_EXECUTIONS) -> Bytecode:
    """Nodes are compiled if they execute `hot_executions` instructions for each node of their text."""
    assembler = _Assembler(program.positions(), hot_executions)
    assembler.add_body(program.body, (), 1)
    assembler.bytecode.table.append(HALT)
    return assembler.bytecode


class _Assembler:
    def __init__(self, positions: dict[str, int], hot_executions: int) -> None:
        self.bytecode = Bytecode()
        self._positions = positions
        self._hot_executions = hot_executions

    def add_body(self, body: Sequence[Node], enclosing: tuple[Loop, ...], rounds: int) -> None:
        """`rounds` is how often the body runs. Neighbouring hot nodes share a kernel while it stays small."""
        hot: list[Node] = []
        hot_nodes = hot_instructions = 0
        for node in body:
            if isinstance(node, Loop):
                nodes, instructions = node.iteration.nodes + 1, node.instructions
                small = nodes <= _MOST_KERNEL_NODES and node.iteration.instructions <= SLICE_INSTRUCTIONS
            else:
                nodes, instructions, small = 1, 1, True
            if not instructions:
                continue
            is_hot = small and rounds * instructions >= self._hot_executions * nodes
            full = (
                hot_nodes + nodes > _MOST_KERNEL_NODES or hot_instructions + instructions > SLICE_INSTRUCTIONS
            )
            if hot and (full or not is_hot):
                self._add_kernel(hot, enclosing)
                hot, hot_nodes, hot_instructions = [], 0, 0
            if is_hot:
                hot.append(node)
                hot_nodes += nodes
                hot_instructions += instructions
            elif isinstance(node, Loop):
                start = len(self.bytecode.table)
                self.add_body(node.body, (*enclosing, node), rounds * node.count)
                self.bytecode.table += [NEXT, len(enclosing), node.count, start]
            else:
                self._add_instruction(node, enclosing)
        if hot:
            self._add_kernel(hot, enclosing)

    def _add_instruction(self, instruction: Instruction, enclosing: tuple[Loop, ...]) -> None:
        table = self.bytecode.table
        table.append(_OPCODES[instruction.op, instruction.predicate])
        for operand in instruction.operands:
            first, terms = resolve(operand, enclosing)
            table += [self._positions[operand.region] + first, len(terms)]
            for term in terms:
                table += term
        if instruction.imm is not None:
            table.append(instruction.imm)

    def _add_kernel(self, nodes: list[Node], enclosing: tuple[Loop, ...]) -> None:
        # No variable of a program has an empty name.
        loop = nodes[0] if len(nodes) == 1 and isinstance(nodes[0], Loop) else Loop("", 0, 1, tuple(nodes))
        regions = tuple(dict.fromkeys(operand.region for operand, _ in live_operands(loop, enclosing)))
        per_iteration = loop.iteration.instructions
        table, index = self.bytecode.table, len(self.bytecode.kernels)
        table += [CALL, len(enclosing), loop.count, SLICE_INSTRUCTIONS // per_iteration, per_iteration, index]
        table += [len(regions), *(self._positions[region] for region in regions)]
        self.bytecode.kernels.append(HotLoop(loop, enclosing, regions))
