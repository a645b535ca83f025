"""Checking one job's settings against the config schema, with mistakes in plain words."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator, ValidationError

from tilewright.pipeline.jobs import FILE_KEYS, MATRIX_KEYS
from tilewright.schemas import load_schema

Keys = tuple[Any, ...]
Mistake = tuple[Keys, str]

_KIND_OF_KEY = {
    "left": "product",
    "right": "product",
    "image": "image",
    "program": "program",
    "mlp": "mlp",
    "buffers": "buffers",
}


def unknown_key(key: Any, known: Iterable[str]) -> str:
    known = list(known)
    close = get_close_matches(str(key).lower(), known, n=1)
    return (
        f"unknown key. Did you mean `{close[0]}`?"
        if close
        else f"unknown key. Use one of: {', '.join(known)}."
    )


def kind_of(settings: dict[str, Any]) -> str | None:
    """The kind that a job's keys name, or failing that the kind that they come closest to naming."""
    exact = [key for key in _KIND_OF_KEY if key in settings]
    close = (near for key in settings for near in get_close_matches(str(key).lower(), _KIND_OF_KEY, 1, 0.7))
    key = exact[0] if exact else next(close, None)
    return _KIND_OF_KEY.get(key or "")


def complete(value: Any, schema: dict[str, Any]) -> Any:
    """Fill in defaults, and undo the quoting of numbers by `--config` and by YAML's reading of 1e3."""
    schema = _definition(schema["$ref"].rpartition("/")[2]) if "$ref" in schema else schema
    if isinstance(value, dict) and "properties" in schema:
        known = schema["properties"]
        defaults = {key: rule["default"] for key, rule in known.items() if "default" in rule}
        return {key: complete(item, known.get(key, {})) for key, item in (defaults | value).items()}
    if isinstance(value, list):
        return [complete(item, schema.get("items", {})) for item in value]
    if schema.get("type") == "boolean" and isinstance(value, str):
        return {"true": True, "false": False}.get(value.lower(), value)
    if schema.get("type") in ("integer", "number") and isinstance(value, str):
        with suppress(ValueError):
            value = int(value) if value.isdigit() else float(value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def check_settings(kind: str, given: dict[str, Any]) -> tuple[dict[str, Any], list[Mistake]]:
    """The completed settings, and all that is wrong with them."""
    settings: dict[str, Any] = complete(given, _definition(kind))
    mistakes = [mistake for error in _validator(kind).iter_errors(settings) for mistake in _explain(error)]
    return settings, [*mistakes, *_contradictions(settings), *_missing_files(settings)]


def _definition(name: str) -> dict[str, Any]:
    definition: dict[str, Any] = load_schema("config")["$defs"][name]
    return definition


@cache
def _validator(kind: str) -> Draft202012Validator:
    return Draft202012Validator({**_definition(kind), "$defs": load_schema("config")["$defs"]})


def _explain(error: ValidationError) -> Iterator[Mistake]:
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


def _contradictions(settings: dict[str, Any]) -> Iterator[Mistake]:
    for key in MATRIX_KEYS:
        if isinstance(source := settings.get(key), dict):
            if ("path" in source) == ("fill" in source):
                yield (key,), "needs either `path` or `fill`. Give one of them."
            elif "fill" in source:
                for option in sorted(map(str, source.keys() - {"fill", "shape", "transpose"})):
                    yield (key, option), "applies to files, not to a fill. Remove it."
            elif "shape" in source and "dtype" not in source:
                yield (key, "shape"), "only raw binary files take a shape. Add `dtype`, or remove it."
    if settings.get("lanes", 1) != 1 and settings.get("schedule") == "grid":
        yield ("lanes",), "the grid schedule chooses its own lanes. Remove it, or set `schedule: striped`."
    if "claimed" in settings and settings.get("until") == "gemm":
        yield ("until",), "a job with `claimed` has no gemm stage. Give replay or a later stage."
    if isinstance(mlp := settings.get("mlp"), dict):
        train, batch = mlp["train"], mlp["batch"]
        if type(train) is type(batch) is int and batch > 0 and train % batch:
            yield ("mlp", "batch"), f"{batch} does not divide `train` ({train}). Change one of them."


def _missing_files(settings: dict[str, Any]) -> Iterator[Mistake]:
    for key in (*MATRIX_KEYS, *FILE_KEYS, "store"):
        source = settings.get(key)
        path = source.get("path") if isinstance(source, dict) else source
        if isinstance(path, str) and path:
            found = False
            with suppress(OSError):
                found = Path(path).is_dir() if key == "store" else Path(path).is_file()
            if not found:
                what = "folder" if key == "store" else "file"
                yield (
                    (key,),
                    f"there is no {what} {path}. Paths start from the working directory, {Path.cwd()}.",
                )
