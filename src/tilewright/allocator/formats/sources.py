"""Reading a problem or a placement from a file or from parsed data, whichever format it has."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, cast

from tilewright.allocator.formats.buffer_csv import parse_buffer_csv
from tilewright.allocator.formats.csv_table import Table, table_from_rows, table_from_text
from tilewright.allocator.formats.tile_dump import parse_tile_dump
from tilewright.allocator.problem import ADDRESS_LIMIT, Problem, Span
from tilewright.errors import TilewrightError
from tilewright.formats.numerals import NotWholeError, show, whole_number
from tilewright.formats.text import parse_json, read_text

Source = str | os.PathLike[str] | Mapping[str, Any] | Sequence[Mapping[str, Any]]
PlacementSource = Source | Iterable[int | None]

# A title such as "[draft] buffers" or "{model}" does not make a CSV into JSON.
_JSON_START = re.compile(r'\s*(\{(?![^\s"]+\})|\[\s*([\[\]{"]|null|-?[0-9]+\s*[,.]|-?[0-9]+\s*\]\s*$|$))')


class BufferFile(Protocol):
    """A problem together with what is needed to write its answer in the same format."""

    @property
    def problem(self) -> Problem: ...

    @property
    def placed_name(self) -> str:
        """`placed.csv` or `placed.json`."""

    def placed_bytes(self, addresses: Sequence[int]) -> bytes:
        """The input with these addresses filled in. Unknown columns and keys are kept."""

    def recorded_spans(self) -> list[set[Span]]:
        """Where the file itself says that each buffer lies. A sound placement gives one span each."""


def read_buffers(source: Source, capacity: int | None = None) -> BufferFile:
    """Read a tile dump or a buffer CSV. For a dump, `capacity` replaces the end of the last range."""
    capacity = _checked_capacity(capacity)
    return _parse(*_load(source, "the buffers"), capacity)


def read_placement(placement: PlacementSource, problem: Problem) -> list[set[Span]]:
    """The spans that a placed file, an allocation or a list of addresses gives to each buffer."""
    is_listed = isinstance(placement, Iterable) and not isinstance(placement, str | bytes | Mapping)
    data, name = _load([*cast(Iterable[Any], placement)] if is_listed else placement, "the placement")
    if isinstance(data, Mapping) and "addresses" in data:
        data = data["addresses"]
        if not isinstance(data, list | tuple):
            raise TilewrightError(f"{name}: holds no addresses. Give an allocation whose status is placed.")
    if isinstance(data, list | tuple) and not any(isinstance(item, Mapping) for item in data):
        _check_count(len(data), problem, name)
        return [_span_at(address, index, problem, name) for index, address in enumerate(data)]
    placed = _parse(data, name, None)
    _check_count(len(placed.problem.buffers), problem, name)
    spans = placed.recorded_spans()
    return [spans[index] for index in _matching_rows(problem, placed.problem, name)]


def _checked_capacity(capacity: Any) -> int | None:
    if capacity is None:
        return None
    try:
        number = whole_number(capacity)
    except NotWholeError as error:
        raise TilewrightError(f"capacity: {show(capacity)} {error}.") from None
    if not 0 <= number < ADDRESS_LIMIT:
        raise TilewrightError(f"capacity: {number} is out of range. Give from 0 to 2^62 bytes, or none.")
    return number


def _load(source: Any, role: str) -> tuple[Any, str]:
    """The data behind a source, and what to call it in messages."""
    if isinstance(source, Mapping | list | tuple):
        return source, role
    if not isinstance(source, str | os.PathLike) or "\0" in (name := os.fsdecode(source)):
        raise TilewrightError(f"{role}: {show(source)} cannot be read. Give a path, a dict or a list.")
    text = read_text(Path(name)).lstrip("\ufeff")
    is_json = _JSON_START.match(text) or '"requests":' in text
    return (parse_json(text, name) if is_json else table_from_text(text, name)), name


def _parse(data: Any, name: str, capacity: int | None) -> BufferFile:
    if isinstance(data, Mapping):
        return parse_tile_dump(data, name, capacity)
    return parse_buffer_csv(data if isinstance(data, Table) else table_from_rows(data, name), capacity)


def _check_count(count: int, problem: Problem, name: str) -> None:
    if count != len(problem.buffers):
        raise TilewrightError(
            f"{name}: has {count} buffers where the problem has {len(problem.buffers)}. "
            "Give the placement of this problem."
        )


def _span_at(address: Any, index: int, problem: Problem, name: str) -> set[Span]:
    if address is None:
        return set()
    try:
        start = whole_number(address)
    except NotWholeError as error:
        raise TilewrightError(f"{name}, address {index}: {show(address)} {error}.") from None
    return {(start, start + problem.size_at(index, start))}


def _matching_rows(problem: Problem, placed: Problem, name: str) -> list[int]:
    """For each buffer, its row in a placed file. Rows that share an id are matched in order."""
    rows: dict[str, list[int]] = {}
    for index in reversed(range(len(placed.buffers))):
        rows.setdefault(placed.buffers[index].label, []).append(index)
    matches = []
    for index, buffer in enumerate(problem.buffers):
        if not rows.get(buffer.label):
            raise TilewrightError(
                f"{name}: has no row for buffer {problem.name(index)}. Give the placement of this problem."
            )
        matches.append(rows[buffer.label].pop())
    return matches
