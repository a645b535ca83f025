"""Renames each lifetime of an array, and finds its interval.

A lifetime is an interval of *moments*, which number the reads and writes in the order of the text. Values
that pass into a loop, out of it or between its iterations live through all of it.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from tilewright.spatial.optimize.draft import Draft, FreshNames, make_operand, origin, uses
from tilewright.spatial.optimize.flow import WordRange, WordSet, flow_of
from tilewright.spatial.program.nodes import Instruction, Loop, Node, Operand, map_operands

Lifetimes = dict[str, tuple[int, int]]


def separate_lifetimes(body: Draft) -> tuple[Draft, Lifetimes]:
    """The renamed draft, and the first and last moment of each of its arrays."""
    walk = _BackwardWalk(FreshNames(body))
    return walk.back(body, {}), walk.lifetimes


class _BackwardWalk:
    def __init__(self, names: FreshNames) -> None:
        self.lifetimes: Lifetimes = {}
        self._names = names
        self._moment = 0

    def back(self, body: Draft, outer: Mapping[str, str]) -> Draft:
        """`outer` has the new names of the arrays that live through an enclosing loop."""
        live = WordSet()
        current: dict[str, str] = {}

        def touch(array: str) -> str:
            if array in outer:
                return outer[array]
            if array not in current:
                current[array] = self._names.array(origin(array))
            name = current[array]
            self.lifetimes[name] = (self._moment, self.lifetimes.get(name, (0, self._moment))[1])
            return name

        def rename(operand: Operand) -> Operand:
            return Operand(touch(operand.region), operand.offset, operand.coefficients)

        def end_if_dead(array: str) -> None:
            if array not in live:
                current.pop(array, None)

        def instruction(node: Instruction) -> Instruction:
            self._moment -= 1
            destination = node.dst and rename(node.dst)
            if node.dst:
                live.remove(WordRange.of(node.dst))
                end_if_dead(node.dst.region)
            self._moment -= 1
            for source in node.src:
                live.add(WordRange.of(source))
            return Instruction(node.op, destination, tuple(map(rename, node.src)), node.imm, node.predicate)

        def loop(node: Loop) -> Loop:
            flow = flow_of(node.body)
            needed = {run.array for run in flow.needs}
            touched = dict.fromkeys(use.operand.region for use in uses(node.body))
            self._moment -= 1
            lasting = {
                each: touch(each) for each in touched if each in outer or each in needed or each in live
            }
            inner = _contract(node.variable, self.back(node.body, lasting), set(lasting.values()))
            self._moment -= 1
            flow.across(node).step_back(live)
            for array in lasting:
                touch(array)
                end_if_dead(array)
            return replace(node, body=inner)

        renamed: list[Node] = [loop(n) if isinstance(n, Loop) else instruction(n) for n in reversed(body)]
        return tuple(reversed(renamed))


def _contract(variable: str, body: Draft, lasting: set[str]) -> Draft:
    """Array contraction: an array that lives within one iteration can reuse its words in the next."""
    strides = defaultdict(set)
    for use in uses(body):
        if use.operand.region not in lasting:
            strides[use.operand.region].add(dict(use.operand.coefficients).get(variable, 0))
    moving = {array for array, found in strides.items() if len(found) == 1 and found != {0}}

    def hold_still(operand: Operand) -> Operand:
        if operand.region not in moving:
            return operand
        return make_operand(operand.region, operand.offset, dict(operand.coefficients) | {variable: 0})

    return map_operands(body, hold_still) if moving else body
