"""Reading a problem or a placement from a file or from parsed data, whichever format it has."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol, cast

from tilewright.allocator.formats.buffer_csv import parse_buffer_csv
from tilewright.allocator.formats.csv_table import BufferTable, table_from_rows, table_from_text
from tilewright.allocator.formats.memories import Memories, parse_bytes, parse_memories
from tilewright.allocator.formats.models.detection import model_format
from tilewright.allocator.formats.models.settings import ModelSettings
from tilewright.allocator.formats.tile_dump import parse_tile_dump
from tilewright.allocator.problem import Memory, Problem, Span
from tilewright.errors import TilewrightError
from tilewright.formats.numerals import NotWholeError, show, whole_number
from tilewright.formats.text import parse_json, read_decoded
from tilewright.urls.url import as_path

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
        """`placed.csv`, `placed.json` or `placed.tflite`."""

    @property
    def warnings(self) -> Sequence[str]:
        """Sentences about what the file seems to ask for but the problem leaves out. None names a path."""

    def placed_bytes(self, addresses: Sequence[int], memories: Sequence[str] | None = None) -> bytes:
        """The input with this placement filled in. Unknown columns and keys are kept."""

    def recorded_spans(self) -> list[set[Span]]:
        """Where the file itself says that each buffer lies. A sound placement gives one span each."""


def read_buffers(
    source: Source,
    capacity: int | str | None = None,
    memories: Memories | None = None,
    settings: ModelSettings | None = None,
    encoding: str | None = None,
) -> BufferFile:
    """Read a tile dump, a buffer CSV or a model. `capacity` replaces the end of a dump's last range."""
    if capacity is not None and memories is not None:
        raise TilewrightError(
            "capacity: each of the memories has its own. Give a capacity or memories, not both."
        )
    size = None if capacity is None else parse_bytes(capacity, "capacity")
    named = () if memories is None else parse_memories(memories)
    if model_format(source):
        from tilewright.allocator.formats.models.reading import read_model

        return read_model(as_path(cast(str, source)), size, named, settings or ModelSettings())
    data, name, warnings = _load(source, "the buffers", encoding)
    if settings and settings.given:
        raise TilewrightError(f"{name}: is not a .tflite or ONNX model. Leave {settings.given[0]} out.")
    return _parse(data, name, size, named, warnings)


def read_placement(
    placement: PlacementSource, problem: Problem, warn: Callable[[str], None], encoding: str | None = None
) -> tuple[list[set[Span]], list[str | None]]:
    """The spans and the memory that a placed file, an allocation or a list of addresses gives each buffer."""
    is_listed = isinstance(placement, Iterable) and not isinstance(placement, str | bytes | Mapping)
    source = [*cast(Iterable[Any], placement)] if is_listed else placement
    # Our own placed files are UTF-8, whatever the encoding of the buffers.
    data, name, warnings = _load(source, "the placement", encoding and "utf-8", encoding)
    memory_names: list[str | None] = [None] * len(problem.buffers)
    if isinstance(data, Mapping) and "addresses" in data:
        if data.get("memories") is not None:
            memory_names = _memory_names(data["memories"], problem, name)
        data = data["addresses"]
        if not isinstance(data, list | tuple):
            raise TilewrightError(f"{name}: holds no addresses. Give an allocation whose status is placed.")
    if isinstance(data, list | tuple) and not any(isinstance(item, Mapping) for item in data):
        _check_count(len(data), problem, name)
        return [_span_at(address, index, problem, name) for index, address in enumerate(data)], memory_names
    placed = _parse(data, name, None, problem.memories, warnings)
    _check_count(len(placed.problem.buffers), problem, name)
    for warning in placed.warnings:
        warn(warning)
    spans, rows = placed.recorded_spans(), _matching_rows(problem, placed.problem, name)
    named = [placed.problem.buffers[row].memories for row in rows]
    return [spans[row] for row in rows], [each[0] if len(each) == 1 else None for each in named]


def _memory_names(memories: Any, problem: Problem, name: str) -> list[str | None]:
    if not problem.memories:
        raise TilewrightError(f"{name}: places buffers in named memories. Give the same ones with --memory.")
    if not isinstance(memories, list | tuple) or not all(isinstance(each, str | None) for each in memories):
        raise TilewrightError(
            f"{name}, memories: {show(memories)} is not a list of names. Give one a buffer."
        )
    _check_count(len(memories), problem, name)
    return list(memories)


def _load(source: Any, role: str, *encodings: str | None) -> tuple[Any, str, tuple[str, ...]]:
    """The data behind a source, what to call it in messages, and any warning about its encoding."""
    if isinstance(source, Mapping | list | tuple):
        return source, role, ()
    if not isinstance(source, str | os.PathLike) or "\0" in (name := str(as_path(source))):
        raise TilewrightError(f"{role}: {show(source)} cannot be read. Give a path, a dict or a list.")
    if model_format(name):
        raise TilewrightError(
            f"{name}: is a model, which is no placement of these buffers. Give the placed file."
        )
    decoded = read_decoded(as_path(name), *encodings)
    text = decoded.text.lstrip("\ufeff")
    is_json = _JSON_START.match(text) or '"requests":' in text
    return (parse_json(text, name) if is_json else table_from_text(text, name)), name, decoded.warnings


def _parse(
    data: Any, name: str, capacity: int | None, memories: tuple[Memory, ...], warnings: tuple[str, ...]
) -> BufferFile:
    if isinstance(data, Mapping):
        if memories:
            raise TilewrightError(f"{name}: a tile dump has one memory, its ranges. Leave the memories out.")
        return replace(parse_tile_dump(data, name, capacity), text_warnings=warnings)
    table = data if isinstance(data, BufferTable) else table_from_rows(data, name)
    return replace(parse_buffer_csv(table, capacity, memories), text_warnings=warnings)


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
