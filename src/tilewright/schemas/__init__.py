"""Strict JSON Schemas: `<name>.schema.json` for each artifact, and under `jobs/` for each kind of job."""

import json
import posixpath
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import jsonschema_rs

from tilewright.errors import TilewrightError

_SUFFIX = ".schema.json"


@cache
def load_schema(name: str) -> dict[str, Any]:
    """The schema, with what it takes from other files put in place."""

    def inline(node: dict[str, Any]) -> dict[str, Any]:
        file, _, pointer = node.get("$ref", "").partition("#")
        if not file:
            return node
        target = load_schema(posixpath.join(posixpath.dirname(name), file.removesuffix(_SUFFIX)))
        for part in pointer.split("/")[1:]:
            target = target[part]
        return {key: value for key, value in (target | node).items() if key not in ("$ref", "$schema")}

    text = (Path(__file__).parent / f"{name}{_SUFFIX}").read_bytes()
    schema: dict[str, Any] = json.loads(text, object_hook=inline)
    return schema


def is_surely_valid(schema: str, document: Any) -> bool:
    """The reference validator takes seconds on a program, so it sees only what this one does not pass."""
    with suppress(ValueError):
        return _compiled(schema).is_valid(document)
    return False


def validate(schema: str, document: Any, name: str) -> None:
    """Raise unless `document`, called `name` in the message, meets the schema."""
    if is_surely_valid(schema, document):
        return
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match

    error = best_match(Draft202012Validator(load_schema(schema)).iter_errors(document))
    if error is not None:
        raise TilewrightError(
            f"{name}: breaks the {schema} schema at {error.json_path}: {error.message[:200]}"
        )


@cache
def _compiled(schema: str) -> jsonschema_rs.Draft202012Validator:
    return jsonschema_rs.Draft202012Validator(load_schema(schema))
