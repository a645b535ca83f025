"""First fit: each buffer in turn goes to its lowest legal address.

This plain version settles most small problems before compiled code could even be loaded.
"""

from collections.abc import Callable, Iterator
from typing import Any

from tilewright.allocator.problem import Buffer, Span
from tilewright.allocator.solvers.instance import Instance, Zone, round_down, round_up

_ORDERS: list[Callable[[Buffer], Any]] = [
    lambda each: (-each.size, each.lower),
    lambda each: (each.lower, not each.interleaved, -each.alignment, -each.size, each.upper),
    lambda each: (not each.avoids_scratch, -each.size),
    lambda each: (each.lower - each.upper, -each.size),
    lambda each: (-each.upper, -each.size),
    lambda each: (not each.interleaved, -each.size * (each.upper - each.lower)),
    lambda each: (-each.alignment, -each.size, each.lower - each.upper, each.lower),
]


def orders(instance: Instance) -> Iterator[list[int]]:
    """Orders worth trying, largest first to begin with. Pinned buffers lead, then confined ones."""
    buffers = instance.problem.buffers
    for key in _ORDERS:
        keys = [(buffer.pin is None, buffer.within is None, key(buffer)) for buffer in buffers]
        yield sorted(range(len(buffers)), key=keys.__getitem__)


def first_fit(instance: Instance, order: list[int]) -> list[int]:
    """Memory must be unbounded, and pins must not collide."""
    addresses = [0] * len(instance)
    held: list[tuple[int, int, int, int]] = []
    elements: dict[int, Span] = {}
    for index in order:
        conflicting = [
            elements[other] for other in instance.problem.conflicting.get(index, ()) if other in elements
        ]
        # For each placed piece in the way: the address to end by, and the address to start from otherwise.
        obstacles = [
            (start + tail, end - head)
            for lower, upper, head, tail in instance.pieces[index]
            for other_lower, other_upper, start, end in held
            if other_lower < upper and lower < other_upper
        ]
        for zone in instance.zones[index]:
            rounded = [
                (round_down(start, zone.element), round_up(end, zone.element)) for start, end in conflicting
            ]
            if (address := _lowest_hole(zone, sorted(obstacles + rounded))) <= zone.highest:
                break
        addresses[index] = address
        if zone.size:
            end = address + zone.size
            held += [
                (lower, upper, address + head, end - tail)
                for lower, upper, head, tail in instance.pieces[index]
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
