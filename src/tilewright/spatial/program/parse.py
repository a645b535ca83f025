"""From the JSON of a program file to a `Program`, or to a message that names the offending node."""

import json
import reprlib
from collections.abc import Collection
from typing import Any

from tilewright.errors import TilewrightError
from tilewright.formats.text import parse_json
from tilewright.spatial.program.model import (
    BINARY32,
    FORMAT,
    I32_WRAP,
    MODEL_SPEC_COMMIT,
    PLACEMENT,
    Program,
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


class _MalformedError(Exception):
    """The path grows as the error passes outwards, so that sound nodes never pay for one."""

    def __init__(self, path: str, problem: str) -> None:
        self.path = path
        self.problem = problem

    def inside(self, parent: str) -> "_MalformedError":
        self.path = f"{parent}.{self.path}" if self.path else parent
        return self


def parse_program(document: Any, name: str) -> Program:
    try:
        _check_header(document)
        regions = _parse_regions(document["regions"])
        parser = _BodyParser({region.name for region in regions}, document["arithmetic"])
        body = parser.parse_body(document["body"])
    except _MalformedError as error:
        raise TilewrightError(f"{name}, {error.path}: {error.problem}") from None
    extras = _plain_json({key: value for key, value in document.items() if key not in _PROGRAM_KEYS}, name)
    metadata = _plain_json(document["metadata"], f"{name}, metadata")
    return make_program(document["arithmetic"], regions, body, metadata, name=name, extras=extras)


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


def _expected(path: str, wanted: str, value: Any) -> _MalformedError:
    return _MalformedError(path, f"is {_show(value)}. It must be {wanted}.")


def _one_of(names: Collection[str]) -> str:
    return " or ".join(map(repr, names))


def _check_keys(value: Any, keys: set[str]) -> None:
    if not isinstance(value, dict):
        raise _expected("", f"an object with the keys {', '.join(sorted(keys))}", value)
    if value.keys() != keys:
        if missing := sorted(keys - value.keys()):
            raise _MalformedError("", f"lacks the key {missing[0]!r}. Add it.")
        extra = next(key for key in value if key not in keys)
        raise _MalformedError("", f"has the key {_show(extra)}, which does not belong here. Remove it.")


def _integer(value: Any, path: str, least: int = -MAX_INTEGER, most: int = MAX_INTEGER) -> int:
    if type(value) is int and least <= value <= most:
        return value
    low, high = ({MAX_INTEGER: "2^127", -MAX_INTEGER: "-2^127"}.get(bound, bound) for bound in (least, most))
    raise _expected(path, f"an integer from {low} to {high}, with no decimal point", value)


def _name(value: Any, path: str) -> str:
    if isinstance(value, str) and value:
        return value
    raise _expected(path, "a string that is not empty", value)


def _check_header(document: Any) -> None:
    if not isinstance(document, dict):
        raise _expected("top level", "an object that describes a spatial program", document)
    for key in _PROGRAM_KEYS:
        if key not in document:
            raise _MalformedError(key, "is missing. Add it, or check that this is a spatial program.")
        if key in _FIXED_VALUES and not (
            isinstance(document[key], str) and document[key] in _FIXED_VALUES[key]
        ):
            raise _expected(key, _one_of(_FIXED_VALUES[key]), document[key])


def _parse_regions(entries: Any) -> list[Region]:
    if not isinstance(entries, list) or not 1 <= len(entries) <= MAX_REGIONS:
        raise _expected("regions", f"a list of 1 to {MAX_REGIONS:,} regions", entries)
    regions: dict[str, Region] = {}
    for index, entry in enumerate(entries):
        try:
            _check_keys(entry, _REGION_KEYS)
            name = _name(entry["name"], "name")
            if name in regions:
                raise _MalformedError("name", f"{_show(name)} names an earlier region too. Rename one.")
            regions[name] = Region(name, _integer(entry["words"], "words", least=1))
        except _MalformedError as error:
            raise error.inside(f"regions[{index}]") from None
    return list(regions.values())


class _BodyParser:
    def __init__(self, regions: set[str], arithmetic: str) -> None:
        self._regions = regions
        self._ops = {op for op in SOURCE_COUNTS if arithmetic == BINARY32 or op not in _FLOAT_ONLY}
        self._variables: set[str] = set()
        self._nodes = 0

    def parse_body(self, entries: Any) -> tuple[Node, ...]:
        if not isinstance(entries, list):
            raise _expected("body", "a list of loops and instructions", entries)
        self._nodes += len(entries)
        if self._nodes > MAX_NODES:
            raise _MalformedError(
                "body", f"the program has over {MAX_NODES:,} nodes, the limit. Use more loops."
            )
        body: list[Node] = []
        try:
            for entry in entries:
                if not isinstance(entry, dict):
                    raise _expected("", "an object: a loop or an instruction", entry)
                body.append(self._parse_loop(entry) if "loop" in entry else self._parse_instruction(entry))
        except _MalformedError as error:
            raise error.inside(f"body[{len(body)}]") from None
        return tuple(body)

    def _parse_loop(self, entry: dict[str, Any]) -> Loop:
        _check_keys(entry, _LOOP_KEYS)
        variable = _name(entry["loop"], "loop")
        if variable in self._variables:
            raise _MalformedError("loop", f"an enclosing loop already uses {_show(variable)}. Rename one.")
        if len(self._variables) == MAX_LOOP_DEPTH:
            raise _MalformedError(
                "", f"loops are nested over {MAX_LOOP_DEPTH} deep, the limit. Flatten them."
            )
        start = _integer(entry["start"], "start")
        count = _integer(entry["count"], "count", 0, MAX_LOOP_COUNT)
        self._variables.add(variable)
        body = self.parse_body(entry["body"])
        self._variables.remove(variable)
        return Loop(variable, start, count, body)

    def _parse_instruction(self, entry: dict[str, Any]) -> Instruction:
        op = entry.get("op")
        if op == "set" and len(entry) == 3 and (word := self._fixed_word(entry.get("dst"))):
            bits = entry.get("imm")
            if type(bits) is int and 0 <= bits <= _MAX_LITERAL:
                return Instruction(op, word, (), bits)
        if not isinstance(op, str) or op not in self._ops:
            if "op" not in entry:
                raise _MalformedError("", "has neither the key 'op' nor the key 'loop'. Add one.")
            raise _expected("op", f"one of {', '.join(sorted(self._ops))} in this arithmetic", op)
        predicate = None
        if op == "cmp" and "predicate" in entry:
            entry = dict(entry)
            predicate = entry.pop("predicate")
            if not isinstance(predicate, str) or predicate not in PREDICATES:
                raise _expected("predicate", _one_of(PREDICATES), predicate)
        _check_keys(entry, _INSTRUCTION_KEYS[op])
        dst = None if op == "send" else self._parse_operand(entry["dst"], "dst")
        if op == "set":
            return Instruction(op, dst, (), _integer(entry["imm"], "imm", 0, _MAX_LITERAL))
        sources = entry["src"]
        if not isinstance(sources, list) or len(sources) != SOURCE_COUNTS[op]:
            raise _expected("src", f"a list of {SOURCE_COUNTS[op]} operands for {op}", sources)
        src = [self._parse_operand(source, f"src[{index}]") for index, source in enumerate(sources)]
        return Instruction(op, dst, tuple(src), None, predicate)

    def _fixed_word(self, entry: Any) -> Operand | None:
        """A short cut for a sound operand without coefficients, as most in a long program are."""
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
            _check_keys(entry, _OPERAND_KEYS)
            region, coefficients = entry["region"], entry["coefficients"]
            if not isinstance(region, str) or region not in self._regions:
                raise _expected("region", "the name of a declared region", region)
            if not isinstance(coefficients, dict):
                raise _expected("coefficients", "an object from loop variables to integers", coefficients)
            for variable, coefficient in coefficients.items():
                if variable not in self._variables:
                    problem = (
                        f"{_show(variable)} is not the variable of an enclosing loop. Correct or remove it."
                    )
                    raise _MalformedError("coefficients", problem)
                _integer(coefficient, f"coefficients.{variable}")
            return Operand(region, _integer(entry["offset"], "offset"), tuple(coefficients.items()))
        except _MalformedError as error:
            raise error.inside(path) from None
