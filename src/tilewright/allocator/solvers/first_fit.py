"""First fit: each buffer in turn goes to its lowest legal address.

This plain version settles most small problems before compiled code could even be loaded.
"""

from collections.abc import Callable, Iterator
from typing import Any

from tilewright.allocator.problem import Buffer, Span
from tilewright.allocator.solvers.model import Model, Zone, round_down, round_up

_ORDERS: list[Callable[[Buffer], Any]] = [
    lambda each: (-each.size, each.lower),
    lambda each: (each.lower, not each.interleaved, -each.alignment, -each.size, each.upper),
    lambda each: (not each.avoids_scratch, -each.size),
    lambda each: (each.lower - each.upper, -each.size),
    lambda each: (-each.upper, -each.size),
    lambda each: (not each.interleaved, -each.size * (each.upper - each.lower)),
    lambda each: (-each.alignment, -each.size, each.lower - each.upper, each.lower),
]


def orders(model: Model) -> Iterator[list[int]]:
    """Orders worth trying, largest first to begin with. Pinned buffers lead, then confined ones."""
    buffers = model.problem.buffers
    for key in _ORDERS:
        keys = [(buffer.pin is None, buffer.within is None, key(buffer)) for buffer in buffers]
        yield sorted(range(len(buffers)), key=keys.__getitem__)


def first_fit(model: Model, order: list[int]) -> list[int]:
    """Memory must have no end, and pins must not collide."""
    addresses = [0] * len(model)
    held: list[tuple[int, int, int, int]] = []
    elements: dict[int, Span] = {}
    for index in order:
        rivals = [elements[rival] for rival in model.problem.rivals.get(index, ()) if rival in elements]
        # For each thing in the way: where this buffer must end by, or else start from.
        obstacles = [
            (start + tail, end - head)
            for lower, upper, head, tail in model.pieces[index]
            for other_lower, other_upper, start, end in held
            if other_lower < upper and lower < other_upper
        ]
        for zone in model.zones[index]:
            rounded = [
                (round_down(start, zone.element), round_up(end, zone.element)) for start, end in rivals
            ]
            if (address := _lowest_hole(zone, sorted(obstacles + rounded))) <= zone.highest:
                break
        addresses[index] = address
        if zone.size:
            end = address + zone.size
            held += [
                (lower, upper, address + head, end - tail) for lower, upper, head, tail in model.pieces[index]
            ]
            elements[index] = (round_down(address, zone.element), round_up(end, zone.element))
    return addresses


def _lowest_hole(zone: Zone, obstacles: list[Span]) -> int:
    address, size = zone.lowest, zone.size
    for start, end in obstacles:
        if address + size <= start or not size:
            break
        if end > address:
            address = end + (zone.lowest - end) % zone.alignment
    return address
