"""Strict JSON Schemas: `<kind>.schema.json` for the config and for each kind of artifact."""

import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import jsonschema_rs

from tilewright.errors import TilewrightError


@cache
def load_schema(kind: str) -> dict[str, Any]:
    schema: dict[str, Any] = json.loads((Path(__file__).parent / f"{kind}.schema.json").read_bytes())
    return schema


def validate(kind: str, document: Any, name: str) -> None:
    """Raise unless `document`, called `name` in the message, is a valid artifact of this kind."""
    # The reference validator takes seconds on a program, so it sees only what the compiled one does not pass.
    with suppress(ValueError):
        if jsonschema_rs.is_valid(load_schema(kind), document):
            return
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match

    error = best_match(Draft202012Validator(load_schema(kind)).iter_errors(document))
    if error is not None:
        raise TilewrightError(f"{name}: breaks the {kind} schema at {error.json_path}: {error.message[:200]}")
