"""A diagnosis in words. Positions count from 0, and a range in a sentence includes both its ends."""

from typing import Any

_NAMED_RANGES = 6


def set_bits(mask: int) -> list[int]:
    return [bit for bit in range(mask.bit_length()) if mask >> bit & 1]


def worded_bits(bits: list[int]) -> str:
    firsts, ends = ([bit + (side > 0) for bit in bits if bit + side not in bits] for side in (-1, 1))
    return _listed("bit", list(map(list, zip(firsts, ends, strict=True))), len(bits))


def worded_place(count: int, place: str) -> str:
    return f"The wrong {'element lies' if count == 1 else 'elements lie'} in {place}."


def worded_difference(count: int, bits: list[int]) -> str:
    return f"{'It differs' if count == 1 else 'They differ'} in {worded_bits(bits)}."


def worded_lines(noun: str, lines: dict[str, Any], stop: int, length: int) -> str:
    """Of a summary of the wrong rows or columns, which end at `stop`."""
    if lines["count"] == length > 1:
        return f"all {length:,} {noun}s"
    if not lines["stride"]:
        return _listed(noun, lines["ranges"], lines["count"])
    first, second = (_range(*each) for each in lines["ranges"][:2])
    return f"{noun}s {first}, {second} and so on up to {stop - 1} (a stride of {lines['stride']})"


def _listed(noun: str, ranges: list[list[int]], count: int) -> str:
    ranges = ranges[:_NAMED_RANGES]
    parts = [_range(*each) for each in ranges]
    if rest := count - sum(end - first for first, end in ranges):
        parts.append(f"{rest:,} more")
    listed = " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
    return f"{noun}{'s' * (count > 1)} {listed}"


def _range(first: int, end: int) -> str:
    return f"{first} to {end - 1}" if end - first > 1 else str(first)
