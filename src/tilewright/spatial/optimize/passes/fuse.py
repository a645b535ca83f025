"""Fuse a loop that receives an array with the loop that then goes through it row by row.

Each row arrives just before its use. If nothing needs the array afterwards, it shrinks to one row.
"""

from dataclasses import replace

from tilewright.spatial.optimize.draft import Draft, FreshNames, LiteralTable, looped, substitute, uses
from tilewright.spatial.optimize.passes.bands import count_rounds
from tilewright.spatial.optimize.passes.split import filled_by
from tilewright.spatial.program.nodes import Loop, Node, Operand, measure


def fuse_receives(body: Draft, pin_rounds: bool) -> Draft:
    """With `pin_rounds`, no `recv` enters or passes a round, where the check would lose track of the tape."""
    variable = FreshNames(body).variable("column")
    done: list[Node] = []
    # The last loop that received: its index, itself, and its destination.
    waiting: tuple[int, Loop, Operand] | None = None
    for node in body:
        if measure([node]).input_words:
            waiting = (
                (len(done), node, into) if isinstance(node, Loop) and (into := filled_by(node)) else None
            )
        elif waiting and pin_rounds and isinstance(node, Loop) and count_rounds([node]):
            waiting = None
        elif waiting and any(use.operand.region == waiting[2].region for use in uses([node])):
            (index, fill, into), waiting = waiting, None
            if isinstance(node, Loop) and (row := _row_words(fill, into, node)):
                receive = substitute(fill.body, fill.variable, 0, {variable: 1, node.variable: row})
                del done[index]
                done.append(replace(node, body=(*looped(variable, row, receive), *node.body)))
                continue
        done.append(node)
    return tuple(done)


def _row_words(fill: Loop, into: Operand, loop: Loop) -> int:
    """The words to receive in each iteration, or 0 if one could touch a word that has not yet arrived."""
    row, rest = divmod(fill.count, loop.count)
    in_step = all(
        dict(use.operand.coefficients).get(loop.variable) == row and use.bounds[1] <= into.offset + row
        for use in uses(loop.body)
        if use.operand.region == into.region
    )
    return row if in_step and not rest and not isinstance(loop, LiteralTable) else 0
