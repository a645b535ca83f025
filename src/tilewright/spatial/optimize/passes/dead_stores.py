"""Drop the instructions whose results never reach the output."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from tilewright.spatial.optimize.draft import Draft, uses
from tilewright.spatial.optimize.flow import WordSet, flow_of_node
from tilewright.spatial.program.nodes import Instruction, Node, executed


def drop_dead_stores(body: Draft) -> Draft:
    """Every `recv` stays, since a program must consume its whole tape."""
    return _prune(body, WordSet(), {}, _arrays_that_matter(body))


def _arrays_that_matter(body: Draft) -> set[str]:
    """Liveness alone would keep a running sum that nothing else reads."""
    sources: dict[str | None, set[str]] = defaultdict(set)
    for node in executed(body):
        sources[node.dst.region if node.dst else None].update(source.region for source in node.src)
    found: set[str] = set()
    reached = sources[None]
    while reached:
        found |= reached
        reached = {source for array in reached for source in sources[array]} - found
    return found


def _prune(body: Draft, live: WordSet, counts: Mapping[str, int], matter: set[str]) -> Draft:
    kept: list[Node] = []
    for node in reversed(body):
        if isinstance(node, Instruction):
            if node.dst and node.op != "recv":
                if node.dst.region not in matter or not live.may_hold(node.dst, counts):
                    continue
                if node.op == "copy" and node.src == (node.dst,):
                    continue
            survivor: Node = node
        else:
            written = {use.operand.region for use in uses(node.body) if use.writes}
            after_iteration = WordSet([*live.runs(written), *flow_of_node(node).needs])
            inner = _prune(node.body, after_iteration, {**counts, node.variable: node.count}, matter)
            if not inner:
                continue
            survivor = replace(node, body=inner)
        flow_of_node(survivor).step_back(live)
        kept.append(survivor)
    return tuple(reversed(kept))
