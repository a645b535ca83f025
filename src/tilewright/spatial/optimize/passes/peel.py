"""Start a running sum in its first step.

`a = first; loop: a = a + t` becomes `a = first + t` and a loop that is one step shorter, which saves the
write of `first`. The addition stays even when `first` is 0, since 0 + -0 is not -0.
"""

from collections.abc import Iterator
from dataclasses import replace

from tilewright.spatial.optimize.draft import Draft, FreshNames, looped, substitute, uses
from tilewright.spatial.program.nodes import Instruction, Loop, Node, Operand, assign, executed

# In a longer loop, saving one write is negligible.
_MOST_INSTRUCTIONS = 4096


def peel_first_steps(body: Draft) -> Draft:
    names = FreshNames(body)
    constants: dict[int, Operand] = {}

    def value_of(start: Instruction) -> Operand:
        if start.imm is None:
            return start.src[0]
        return constants.setdefault(start.imm, Operand(names.array("constant")))

    def peel(nodes: Draft) -> Draft:
        done: list[Node] = []
        for node in nodes:
            start = done[-1] if done else None
            if isinstance(node, Instruction):
                done.append(node)
            elif isinstance(start, Instruction) and (step := _first_step(start, node)) is not None:
                done[-1:] = _peeled(node, step, value_of(start))
            else:
                done.append(replace(node, body=peel(node.body)))
        return tuple(done)

    # Loops at the top level run only once, so peeling them gains nothing.
    peeled = [replace(node, body=peel(node.body)) if isinstance(node, Loop) else node for node in body]
    return (*(assign(word, bits) for bits, word in constants.items()), *peeled)


def _first_step(start: Instruction, loop: Loop) -> int | None:
    """The index of the instruction that replaces the value from `start`, if no other can see that value."""
    if start.op not in ("set", "copy") or not start.dst or loop.count == 1:
        return None
    if loop.instructions > _MOST_INSTRUCTIONS or loop.iteration.nodes > len(loop.body):
        return None
    sources = {source.region for source in start.src}
    for index, node in enumerate(executed(loop.body)):
        found = [use for use in uses([node]) if use.operand.region == start.dst.region]
        if found:
            return index if node.dst == start.dst and all(use.operand == start.dst for use in found) else None
        if node.dst and node.dst.region in sources:
            return None
    return None


def _peeled(loop: Loop, index: int, value: Operand) -> Iterator[Node]:
    first = substitute(loop.body, loop.variable, 0, {})
    step = first[index]
    assert isinstance(step, Instruction)
    yield from first[:index]
    yield step._replace(src=tuple(value if source == step.dst else source for source in step.src))
    yield from first[index + 1 :]
    yield from looped(
        loop.variable, loop.count - 1, substitute(loop.body, loop.variable, 1, {loop.variable: 1})
    )
