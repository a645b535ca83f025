"""Checking one job's settings against its kind's schema, with mistakes in plain words."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

from tilewright.pipeline.config.files import read_number
from tilewright.pipeline.kind import Kind, Kinds, Mistake
from tilewright.schemas import is_surely_valid, load_schema

if TYPE_CHECKING:
    from jsonschema import ValidationError


def unknown_key(key: Any, known: Iterable[str]) -> str:
    known = list(known)
    if (name := str(key).partition(":")[0]) in known:
        return f"unknown key. Put a space after `{name}:`."
    close = get_close_matches(str(key).lower(), known, n=1)
    return (
        f"unknown key. Did you mean `{close[0]}`?"
        if close
        else f"unknown key. Use one of: {', '.join(known)}."
    )


def kind_of(config: dict[str, Any], kinds: Kinds) -> type[Kind] | None:
    """The kind that a job's keys name, or failing that the kind that they come closest to naming."""
    marks = {mark: kind for kind in kinds for mark in kind.marks}
    exact = [mark for mark in marks if mark in config]
    close = (near for key in config for near in get_close_matches(str(key).lower(), marks, 1, 0.7))
    return marks.get(exact[0] if exact else next(close, ""))


def complete(value: Any, schema: dict[str, Any]) -> Any:
    """Fill in defaults, and undo the quoting of numbers and Booleans by `--config`."""
    if isinstance(value, dict) and "properties" in schema:
        known = schema["properties"]
        defaults = {key: rule["default"] for key, rule in known.items() if "default" in rule}
        return {key: complete(item, known.get(key, {})) for key, item in (defaults | value).items()}
    if isinstance(value, list):
        return [complete(item, schema.get("items", {})) for item in value]
    types = {found} if isinstance(found := schema.get("type", ()), str) else {*found}
    if isinstance(value, str) and "boolean" in types:
        value = {"true": True, "false": False}.get(value.lower(), value)
    if isinstance(value, str) and types & {"integer", "number"}:
        with suppress(ValueError):
            number = read_number(value)
            # A size may be text, and is then rounded down to whole bytes.
            value = value if "string" in types and "number" not in types and number % 1 else number
    # A larger float may have been rounded, so it is no whole number to rely on.
    if isinstance(value, float) and not (abs(value) <= 2**53 or ("number" in types and math.isfinite(value))):
        return str(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def check_settings(kind: type[Kind], given: dict[str, Any]) -> tuple[dict[str, Any], list[Mistake]]:
    """The completed settings, and all that is wrong with them."""
    schema = f"jobs/{kind.name}"
    config: dict[str, Any] = complete(given, load_schema(schema))
    mistakes = []
    if not is_surely_valid(schema, config):
        from jsonschema import Draft202012Validator

        errors = Draft202012Validator(load_schema(schema)).iter_errors(config)
        mistakes = [mistake for error in errors for mistake in _explain(error)]
    return config, [*mistakes, *kind.mistakes(config)]


def _explain(error: "ValidationError") -> Iterator[Mistake]:
    keys = tuple(error.absolute_path)
    schema: Any = error.schema
    value: Any = error.instance
    match error.validator:
        case "additionalProperties":
            known = schema["properties"]
            yield from (((*keys, key), unknown_key(key, known)) for key in value if key not in known)
        case "required":
            yield from (((*keys, key), "missing. Add it.") for key in schema["required"] if key not in value)
        case "dependentRequired":
            for key, [needed] in schema["dependentRequired"].items():
                if key in value and needed not in value:
                    yield (*keys, needed), f"missing, but `{key}` needs it. Add it."
        case _:
            expected = schema.get("description") or "one of: " + ", ".join(schema["enum"])
            yield (
                keys,
                f"{'an empty value' if value is None else repr(value)[:60]} is not valid. Give {expected}.",
            )
