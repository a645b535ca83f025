"""Rounds: outer loops, such as epochs, whose iterations all write the same words.

One round leaves the program in the same kind of state as many. That lets the proof reason about a single
iteration, and lets a trial run only the first few.
"""

from tilewright.spatial.program.nodes import Loop, executed

_FEWEST_INSTRUCTIONS = 1 << 20


def is_round(loop: Loop) -> bool:
    """Short loops do not count, since they can be run in full."""
    return loop.instructions >= _FEWEST_INSTRUCTIONS and writes_in_place(loop)


def writes_in_place(loop: Loop) -> bool:
    return loop.count == 1 or not any(
        dict(step.dst.coefficients).get(loop.variable) for step in executed(loop.body) if step.dst
    )
