"""Copy propagation: read a value from the source of a copy, so that the copy becomes a dead store."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tilewright.spatial.optimize.draft import Draft, uses
from tilewright.spatial.program.nodes import Instruction, Loop, Node, Operand

# A copy takes two accesses, so a source that is read more often than this may be worth its copy.
_MOST_READS = 3


def forward_copies(body: Draft) -> Draft:
    """Applies only within one body, and to copies into arrays that few instructions read."""
    reads = Counter(use.operand.region for use in uses(body) if not use.writes)
    return tuple(_forward(body, reads))


def _forward(body: Draft, reads: Counter[str]) -> Iterator[Node]:
    held: dict[Operand, Operand] = {}
    spoiled_by: dict[str, list[Operand]] = defaultdict(list)
    for node in body:
        if isinstance(node, Loop):
            forwarded: Node = replace(node, body=tuple(_forward(node.body, reads)))
        else:
            forwarded = node._replace(src=tuple(held.get(source, source) for source in node.src))
        yield forwarded
        for use in uses([node]):
            if use.writes:
                for copy in spoiled_by.pop(use.operand.region, ()):
                    held.pop(copy, None)
        if isinstance(forwarded, Instruction) and forwarded.op == "copy":
            source, copy = forwarded.operands
            if reads[copy.region] <= _MOST_READS:
                held[copy] = source
                spoiled_by[source.region].append(copy)
                spoiled_by[copy.region].append(copy)
