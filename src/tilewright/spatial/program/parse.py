"""From the JSON of a program file to a `SerialProgram`, or to a message that names the offending node."""

import json
import reprlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from tilewright.errors import TilewrightError
from tilewright.formats.text import parse_json
from tilewright.spatial.program.model import (
    BINARY32,
    FORMAT,
    I32_WRAP,
    MODEL_SPEC_COMMIT,
    PLACEMENT,
    SerialProgram,
    make_program,
)
from tilewright.spatial.program.nodes import (
    PREDICATES,
    SOURCE_COUNTS,
    Instruction,
    Loop,
    Node,
    Operand,
    Region,
)

MAX_NODES = 2_000_000
MAX_REGIONS = 100_000
MAX_LOOP_DEPTH = 100
MAX_LOOP_COUNT = (1 << 62) - 1
MAX_INTEGER = (1 << 127) - 1
_MAX_LITERAL = (1 << 32) - 1

_FIXED_VALUES = {
    "format": (FORMAT,),
    "model_spec_commit": (MODEL_SPEC_COMMIT,),
    "arithmetic": (BINARY32, I32_WRAP),
    "placement": (PLACEMENT,),
}
_PROGRAM_KEYS = (*_FIXED_VALUES, "regions", "body", "metadata")
_REGION_KEYS = {"name", "words"}
_LOOP_KEYS = {"loop", "start", "count", "body"}
_OPERAND_KEYS = {"region", "offset", "coefficients"}
_INSTRUCTION_KEYS = {op: {"op", "dst", "src"} for op in SOURCE_COUNTS} | {
    "set": {"op", "dst", "imm"},
    "send": {"op", "src"},
}
_FLOAT_ONLY = ("div", "cmp")

Item = TypeVar("Item")


class MalformedError(Exception):
    """The path is built as the error propagates, so that parsing valid nodes builds no paths."""

    def __init__(self, path: str, problem: str) -> None:
        self.path = path
        self.problem = problem

    def inside(self, parent: str) -> "MalformedError":
        self.path = f"{parent}.{self.path}" if self.path else parent
        return self


def parse_serial(document: Any, name: str) -> SerialProgram:
    try:
        check_header(document, _FIXED_VALUES, _PROGRAM_KEYS)
        regions = parse_regions(document["regions"], _REGION_KEYS, lambda region, _: region)
        parser = BodyParser({region.name for region in regions}, document["arithmetic"])
        body = parser.parse_body(document["body"])
    except MalformedError as error:
        raise TilewrightError(f"{name}, {error.path}: {error.problem}") from None
    metadata, extras = parse_free_members(document, _PROGRAM_KEYS, name)
    return make_program(document["arithmetic"], regions, body, metadata, name=name, extras=extras)


def parse_free_members(document: dict[str, Any], keys: Collection[str], name: str) -> tuple[Any, Any]:
    """The metadata, and the top-level members that the format does not name."""
    extras = _plain_json({key: value for key, value in document.items() if key not in keys}, name)
    return _plain_json(document["metadata"], f"{name}, metadata"), extras


def _plain_json(value: Any, name: str) -> Any:
    """A copy that is sure to be written and hashed the same way every time."""
    try:
        return parse_json(json.dumps(value, allow_nan=False), name)
    except (TypeError, ValueError, RecursionError) as error:
        raise TilewrightError(f"{name}: holds a value that JSON cannot ({error}). Replace it.") from None


def _show(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    try:
        return reprlib.repr(value)
    except ValueError:
        return "a number thousands of digits long"


def expected(path: str, wanted: str, value: Any) -> MalformedError:
    return MalformedError(path, f"is {_show(value)}. It must be {wanted}.")


def _one_of(names: Collection[str]) -> str:
    return " or ".join(map(repr, names))


def check_keys(value: Any, keys: set[str]) -> None:
    if not isinstance(value, dict):
        raise expected("", f"an object with the keys {', '.join(sorted(keys))}", value)
    if value.keys() != keys:
        if missing := sorted(keys - value.keys()):
            raise MalformedError("", f"lacks the key {missing[0]!r}. Add it.")
        extra = next(key for key in value if key not in keys)
        raise MalformedError("", f"has the key {_show(extra)}, which does not belong here. Remove it.")


def parse_integer(value: Any, path: str, least: int = -MAX_INTEGER, most: int = MAX_INTEGER) -> int:
    if type(value) is int and least <= value <= most:
        return value
    low, high = ({MAX_INTEGER: "2^127", -MAX_INTEGER: "-2^127"}.get(bound, bound) for bound in (least, most))
    raise expected(path, f"an integer from {low} to {high}, with no decimal point", value)


def parse_name(value: Any, path: str) -> str:
    if isinstance(value, str) and value:
        return value
    raise expected(path, "a string that is not empty", value)


def check_header(document: Any, fixed: Mapping[str, Collection[str]], keys: Collection[str]) -> None:
    if not isinstance(document, dict):
        raise expected("top level", "an object that describes a spatial program", document)
    for key in keys:
        if key not in document:
            raise MalformedError(key, "is missing. Add it, or check that this is a spatial program.")
        if key in fixed and not (isinstance(document[key], str) and document[key] in fixed[key]):
            raise expected(key, _one_of(fixed[key]), document[key])


def parse_regions(entries: Any, keys: set[str], complete: Callable[[Region, Any], Item]) -> list[Item]:
    """`complete` is given each entry's name and size, and reads its other members."""
    if not isinstance(entries, list) or not 1 <= len(entries) <= MAX_REGIONS:
        raise expected("regions", f"a list of 1 to {MAX_REGIONS:,} regions", entries)
    regions: dict[str, Item] = {}
    for index, entry in enumerate(entries):
        try:
            check_keys(entry, keys)
            name = parse_name(entry["name"], "name")
            if name in regions:
                raise MalformedError("name", f"{_show(name)} names an earlier region too. Rename one.")
            regions[name] = complete(Region(name, parse_integer(entry["words"], "words", least=1)), entry)
        except MalformedError as error:
            raise error.inside(f"regions[{index}]") from None
    return list(regions.values())


class BodyParser:
    def __init__(self, regions: set[str], arithmetic: str) -> None:
        self._regions = regions
        self._ops = {op for op in SOURCE_COUNTS if arithmetic == BINARY32 or op not in _FLOAT_ONLY}
        self._variables: set[str] = set()
        self._nodes = 0

    def parse_body(self, entries: Any) -> tuple[Node, ...]:
        return self.parse_list(entries, "body", "loops and instructions", self._parse_node)

    def parse_list(self, entries: Any, key: str, what: str, parse: Callable[[Any], Item]) -> tuple[Item, ...]:
        if not isinstance(entries, list):
            raise expected(key, f"a list of {what}", entries)
        self._nodes += len(entries)
        if self._nodes > MAX_NODES:
            raise MalformedError(key, f"the program has over {MAX_NODES:,} nodes, the limit. Use more loops.")
        items: list[Item] = []
        try:
            for entry in entries:
                if not isinstance(entry, dict):
                    raise expected("", f"an object, since this is a list of {what}", entry)
                items.append(parse(entry))
        except MalformedError as error:
            raise error.inside(f"{key}[{len(items)}]") from None
        return tuple(items)

    def parse_loop(
        self, entry: dict[str, Any], parse_body: Callable[[Any], Item]
    ) -> tuple[str, int, int, Item]:
        check_keys(entry, _LOOP_KEYS)
        with self.variable(entry["loop"], "loop") as variable:
            start = parse_integer(entry["start"], "start")
            count = parse_integer(entry["count"], "count", 0, MAX_LOOP_COUNT)
            return variable, start, count, parse_body(entry["body"])

    @contextmanager
    def variable(self, value: Any, path: str) -> Iterator[str]:
        """Brings a loop variable into scope for the duration of the block."""
        variable = parse_name(value, path)
        if variable in self._variables:
            raise MalformedError(path, f"an enclosing loop already uses {_show(variable)}. Rename one.")
        if len(self._variables) == MAX_LOOP_DEPTH:
            raise MalformedError("", f"loops are nested over {MAX_LOOP_DEPTH} deep, the limit. Flatten them.")
        self._variables.add(variable)
        yield variable
        self._variables.remove(variable)

    def _parse_node(self, entry: dict[str, Any]) -> Node:
        if "loop" in entry:
            return Loop(*self.parse_loop(entry, self.parse_body))
        return self._parse_instruction(entry)

    def _parse_instruction(self, entry: dict[str, Any]) -> Instruction:
        op = entry.get("op")
        if op == "set" and len(entry) == 3 and (word := self._fixed_word(entry.get("dst"))):
            bits = entry.get("imm")
            if type(bits) is int and 0 <= bits <= _MAX_LITERAL:
                return Instruction(op, word, (), bits)
        if not isinstance(op, str) or op not in self._ops:
            if "phase" in entry:
                raise MalformedError(
                    "", "is a phase, which belongs outside the tasks of a many-core program. Move it."
                )
            if "op" not in entry:
                raise MalformedError("", "has neither the key 'op' nor the key 'loop'. Add one.")
            raise expected("op", f"one of {', '.join(sorted(self._ops))} in this arithmetic", op)
        predicate = None
        if op == "cmp" and "predicate" in entry:
            entry = dict(entry)
            predicate = entry.pop("predicate")
            if not isinstance(predicate, str) or predicate not in PREDICATES:
                raise expected("predicate", _one_of(PREDICATES), predicate)
        check_keys(entry, _INSTRUCTION_KEYS[op])
        dst = None if op == "send" else self._parse_operand(entry["dst"], "dst")
        if op == "set":
            return Instruction(op, dst, (), parse_integer(entry["imm"], "imm", 0, _MAX_LITERAL))
        sources = entry["src"]
        if not isinstance(sources, list) or len(sources) != SOURCE_COUNTS[op]:
            raise expected("src", f"a list of {SOURCE_COUNTS[op]} operands for {op}", sources)
        src = [self._parse_operand(source, f"src[{index}]") for index, source in enumerate(sources)]
        return Instruction(op, dst, tuple(src), None, predicate)

    def _fixed_word(self, entry: Any) -> Operand | None:
        """A fast path for a valid operand without coefficients, which most operands of a long program are."""
        if type(entry) is dict and len(entry) == 3 and entry.get("coefficients") == {}:
            region, offset = entry.get("region", ""), entry.get("offset")
            declared = type(region) is str and region in self._regions
            if declared and type(offset) is int and 0 <= offset <= MAX_INTEGER:
                return Operand(region, offset)
        return None

    def _parse_operand(self, entry: Any, path: str) -> Operand:
        if word := self._fixed_word(entry):
            return word
        try:
            check_keys(entry, _OPERAND_KEYS)
            region, coefficients = entry["region"], entry["coefficients"]
            if not isinstance(region, str) or region not in self._regions:
                raise expected("region", "the name of a declared region", region)
            if not isinstance(coefficients, dict):
                raise expected("coefficients", "an object from loop variables to integers", coefficients)
            for variable, coefficient in coefficients.items():
                if variable not in self._variables:
                    problem = (
                        f"{_show(variable)} is not the variable of an enclosing loop. Correct or remove it."
                    )
                    raise MalformedError("coefficients", problem)
                parse_integer(coefficient, f"coefficients.{variable}")
            return Operand(region, parse_integer(entry["offset"], "offset"), tuple(coefficients.items()))
        except MalformedError as error:
            raise error.inside(path) from None
