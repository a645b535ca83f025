"""Memories as the config, Python and `--memory` give them."""

import re
from collections.abc import Mapping, Sequence
from fractions import Fraction
from numbers import Real
from typing import Any

from tilewright.allocator.problem import ADDRESS_LIMIT, MAX_RANGES, Memory, Span, merged
from tilewright.errors import TilewrightError
from tilewright.formats.numerals import NotWholeError, show, whole_number
from tilewright.formats.units import parse_size

Memories = Sequence[Mapping[str, Any]]

_MAX_MEMORIES = 64
_KEYS = ("name", "capacity", "cost", "reserved")
_NAME = re.compile(r"[^\s,=]+")


def parse_memories(memories: Any) -> tuple[Memory, ...]:
    if not isinstance(memories, list | tuple) or not 0 < len(memories) <= _MAX_MEMORIES:
        raise TilewrightError(
            f"memories: {show(memories)} is not a list of 1 to {_MAX_MEMORIES} memories. "
            "Give each as {name: sram, capacity: 256KiB}."
        )
    parsed: dict[str, Memory] = {}
    for number, entry in enumerate(memories):
        memory = _memory(entry, f"memories[{number}]")
        if parsed.setdefault(memory.name, memory) is not memory:
            raise TilewrightError(f"memories: two are named {memory.name}. Rename one.")
    return tuple(parsed.values())


def memory_from_option(text: str) -> dict[str, Any]:
    """`sram=256KiB,cost=1,reserved=0:4096` as an entry of `memories`."""
    (name, capacity), *settings = (part.strip().partition("=")[::2] for part in text.split(","))
    entry: dict[str, Any] = {"name": name, "capacity": capacity, "reserved": []}
    try:
        for key, value in settings:
            if key == "reserved":
                entry[key].append(value.split(":"))
            elif key == "cost" and key not in entry:
                entry[key] = float(value)
            else:
                raise ValueError(key)
        if capacity:
            return entry
    except ValueError:
        pass
    raise TilewrightError(
        f"--memory: {show(text)} cannot be read. Write sram=256KiB, or sram=256KiB,cost=2,reserved=0:4096."
    )


def parse_bytes(value: Any, place: str) -> int:
    """An address or a capacity: a whole number, or text such as 256KiB or 0x40."""
    try:
        number = parse_size(value) if isinstance(value, str) else whole_number(value)
    except NotWholeError as error:
        raise TilewrightError(f"{place}: {show(value)} {error}.") from None
    except TilewrightError as error:
        raise TilewrightError(f"{place}: {error}") from None
    if not 0 <= number < ADDRESS_LIMIT:
        raise TilewrightError(f"{place}: {number} is out of range. Give from 0 to 2^62 bytes.")
    return number


def _memory(entry: Any, place: str) -> Memory:
    if not isinstance(entry, Mapping) or not {"name", "capacity"} <= entry.keys() <= set(_KEYS):
        raise TilewrightError(
            f"{place}: {show(entry)} is not a memory. Give a name and a capacity, and beside them only "
            "cost and reserved."
        )
    if not isinstance(name := entry["name"], str) or not _NAME.fullmatch(name) or not name.isprintable():
        raise TilewrightError(f"{place}: {show(name)} is not a name. Give text without spaces, commas or =.")
    place = f"memory {name}"
    capacity = parse_bytes(entry["capacity"], f"{place}, capacity")
    reserved = _reserved(entry.get("reserved", ()), capacity, f"{place}, reserved")
    return Memory(name, capacity, _cost(entry.get("cost", 1), f"{place}, cost"), reserved)


def _cost(cost: Any, place: str) -> Fraction:
    is_number = isinstance(cost, Real) and not isinstance(cost, bool)
    if not is_number or not (cost == 0 or 1e-15 <= cost <= 1e15):
        raise TilewrightError(f"{place}: {show(cost)} is not a cost. Give 0, or a number from 1e-15 to 1e15.")
    # Solvers need whole numbers, and small ones: 0.3333333333333333 is a third.
    simple = Fraction(str(cost)).limit_denominator(1000)
    return simple if float(simple) == cost else Fraction(str(cost))


def _reserved(spans: Any, capacity: int, place: str) -> tuple[Span, ...]:
    is_listed = isinstance(spans, list | tuple) and len(spans) <= MAX_RANGES
    if not is_listed or not all(isinstance(span, list | tuple) and len(span) == 2 for span in spans):
        raise TilewrightError(
            f"{place}: {show(spans)} is not a list of at most {MAX_RANGES:,} spans. "
            "Give each as a start and an end, as in [[0, 4096]]."
        )
    parsed = [(parse_bytes(start, place), parse_bytes(end, place)) for start, end in spans]
    for start, end in parsed:
        if not start <= end <= capacity:
            raise TilewrightError(
                f"{place}: [{start}, {end}) is not a span within the capacity of {capacity}. "
                "Give a start and an end, not a length."
            )
    return merged(span for span in parsed if span[0] < span[1])
