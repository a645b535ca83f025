"""The tile dump of the ipu-stack compiler, version 1."""

import json
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import lcm
from typing import Any

from tilewright.allocator.formats.unapplied import unapplied_keys
from tilewright.allocator.problem import MAX_BUFFERS, MAX_RANGES, Buffer, Problem, Span, Tile
from tilewright.errors import TilewrightError
from tilewright.formats.numerals import NotWholeError, show, whole_number

_U32_MAX = (1 << 32) - 1
_INTERLEAVED = {"Ipu21Standard": False, "Ipu21Interleaved": True}
_REQUIRED: Any = object()


@dataclass(frozen=True)
class TileDump:
    problem: Problem
    name: str
    document: Mapping[str, Any]
    roots: list[list[int]]
    text_warnings: tuple[str, ...] = ()
    placed_name = "placed.json"

    @property
    def warnings(self) -> list[str]:
        requests = self.document["requests"]
        keys = (key for request in requests for key, value in request.items() if value is not None)
        return [
            *self.text_warnings,
            *unapplied_keys(self.document, ("ranges", "tile"), "of the dump"),
            *unapplied_keys(keys, ("alignment", "conflicts"), "of a request"),
        ]

    def placed_bytes(self, addresses: Sequence[int], memories: Sequence[str] | None = None) -> bytes:
        """The same dump with `placed`, `assigned_root_spans` and the ranges that the placement used."""
        spans: dict[str, Span] = {}
        requests = list(self.document["requests"])
        for index, (roots, address) in enumerate(zip(self.roots, addresses, strict=True)):
            span = (address, address + self.problem.size_at(index, address))
            spans.update(dict.fromkeys(map(str, roots), span))
            if not roots:
                requests[index] = {**requests[index], "assigned_span": span}
        placed = {"ranges": self.problem.ranges, "requests": requests, "placed": True}
        document = {**self.document, **placed, "assigned_root_spans": spans}
        return (json.dumps(document, separators=(",", ":"), default=operator.index) + "\n").encode()

    def recorded_spans(self) -> list[set[Span]]:
        document = _Located(self.document, self.name)
        spans = document.member("assigned_root_spans", {})
        recorded = []
        for roots, request in zip(self.roots, document.member("requests").items(), strict=True):
            nodes = [spans.member(str(root), None) for root in roots] or [
                request.member("assigned_span", None)
            ]
            found = [node.pair() for node in nodes if node.value is not None]
            recorded.append(set(found) if len(found) == len(nodes) else set())
        return recorded


@dataclass(slots=True)
class _Located:
    """A value in the dump that knows where it stands, for messages."""

    value: Any
    name: str
    path: str = ""

    def error(self, complaint: str) -> TilewrightError:
        return TilewrightError(f"{self.name}, {self.path.lstrip('.') or 'top level'}: {complaint}.")

    def member(self, key: str, default: Any = _REQUIRED) -> "_Located":
        if not isinstance(self.value, Mapping):
            raise self.error(f"{show(self.value)} is not an object. Write one with the key {key!r}")
        value = self.value.get(key)
        if value is None:
            if default is _REQUIRED:
                raise self.error(f"has no {key!r}, which a tile dump needs. Add it")
            value = default
        return _Located(value, self.name, f"{self.path}.{key}")

    def items(self, limit: int = MAX_BUFFERS) -> list["_Located"]:
        if not isinstance(self.value, list | tuple):
            raise self.error(f"{show(self.value)} is not a list. Write it in square brackets")
        if len(self.value) > limit:
            raise self.error(f"has more than {limit:,} entries. Split or merge them")
        return [_Located(item, self.name, f"{self.path}[{index}]") for index, item in enumerate(self.value)]

    def integer(self) -> int:
        try:
            return whole_number(self.value)
        except NotWholeError as error:
            raise self.error(f"{show(self.value)} {error}") from None

    def unsigned(self, least: int = 0) -> int:
        if not least <= (number := self.integer()) <= _U32_MAX:
            raise self.error(f"{number} is out of range. Give a number from {least} to {_U32_MAX}")
        return number

    def two(self) -> list["_Located"]:
        if len(items := self.items()) != 2:
            raise self.error(f"{show(self.value)} is not a pair. Give exactly two numbers")
        return items

    def pair(self) -> Span:
        first, second = self.two()
        return first.integer(), second.integer()

    def span(self) -> Span:
        start, end = self.two()
        return start.unsigned(), end.unsigned(least=start.unsigned())


def parse_tile_dump(document: Mapping[str, Any], name: str, capacity: int | None) -> TileDump:
    top = _Located(document, name)
    if (version := top.member("version", 1)).integer() != 1:
        raise version.error(f"version {version.value} is not known. Export the dump as version 1")
    requests = top.member("requests").items()
    roots = [[pair.pair()[0] for pair in request.member("assignments").items()] for request in requests]
    buffers = tuple(_buffer(request, index, len(roots[index])) for index, request in enumerate(requests))
    tile = _tile(top)
    problem = Problem(buffers, _ranges(top.member("ranges")), tile, _conflicts(requests, roots))
    strided = (buffer.alignment for buffer in buffers if buffer.region1_size is not None)
    if any(lcm(alignment, size) > _U32_MAX for alignment in strided for size in tile.element_bytes):
        raise top.error("a request with a stride cannot start on an element in 32 bits. Lower its alignment")
    if capacity is not None:
        if not (start := problem.ranges[-1][0]) <= capacity <= _U32_MAX:
            raise TilewrightError(
                f"{name}: a dump's capacity is the address at which its last range ends, so it cannot "
                f"be {capacity}. Give one from {start} to {_U32_MAX}."
            )
        problem = problem.with_capacity(capacity)
    return TileDump(problem, name, document, roots)


def _ranges(node: _Located) -> tuple[Span, ...]:
    ranges: list[Span] = []
    for item in node.items(MAX_RANGES):
        span = item.span()
        if ranges and span[0] < ranges[-1][1]:
            raise item.error("starts before the range before it ends. Sort the ranges and keep them apart")
        ranges.append(span)
    if not ranges:
        raise node.error("is empty. List the usable memory as [start, end] pairs")
    return tuple(ranges)


def _tile(top: _Located) -> Tile:
    return Tile(
        region_boundary=top.member("region_boundary", 524_288).unsigned(),
        element_bytes=(
            top.member("region0_element_bytes", 16_384).unsigned(least=1),
            top.member("region1_element_bytes", 32_768).unsigned(least=1),
        ),
        interleaved_offset=top.member("interleaved_offset", 0).unsigned(),
        host_scratch_range=top.member("host_scratch_range", (327_680, 360_448)).span(),
    )


def _buffer(request: _Located, index: int, members: int) -> Buffer:
    kind = request.member("class")
    if not isinstance(kind.value, str) or kind.value not in _INTERLEAVED:
        raise kind.error(f"{show(kind.value)} is not a known class. Write {' or '.join(_INTERLEAVED)}")
    alignment = request.member("alignment").unsigned() or 1
    if alignment & (alignment - 1):
        raise request.member("alignment").error(f"{alignment} is not a power of two. Correct it")
    lifetime = request.member("lifetime")
    first, last = lifetime.member("first").unsigned(), lifetime.member("last").unsigned()
    if last + 1 < first:
        raise lifetime.error(f"ends at step {last}, before it starts at {first}. Correct one of them")
    stride = request.member("region1_stride", None)
    if stride.value is not None and stride.unsigned() * members > _U32_MAX:
        raise stride.error(f"{members} members this far apart do not fit in 32 bits. Correct it")
    return Buffer(
        label=str(index),
        size=request.member("bytes").unsigned(),
        lower=first,
        upper=last + 1,
        alignment=alignment,
        interleaved=_INTERLEAVED[kind.value],
        avoids_scratch=first == 0 or last == _U32_MAX,
        region1_size=None if stride.value is None else stride.unsigned() * members,
    )


def _conflicts(requests: list[_Located], roots: list[list[int]]) -> tuple[tuple[int, int], ...]:
    owners: dict[int, int] = {}
    for index, owned in enumerate(roots):
        for root in owned:
            if owners.setdefault(root, index) != index:
                raise requests[index].error(
                    f"root {root} belongs to request {owners[root]}. Give it one owner"
                )
    pairs = set()
    for index, request in enumerate(requests):
        for listed in request.member("conflicts", ()).items():
            if (other := owners.get(listed.integer(), index)) != index:
                pairs.add((min(index, other), max(index, other)))
    return tuple(sorted(pairs))
