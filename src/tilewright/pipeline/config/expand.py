"""One job for each combination of a sweep and each file of a glob."""

import glob
import json
import math
import os
import re
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from itertools import product
from pathlib import Path, PurePath
from typing import Any

from tilewright.pipeline.config.names import safe_suffix
from tilewright.pipeline.kind import Kinds
from tilewright.urls.url import Url

MAX_JOBS = 100_000


class ExpansionError(Exception):
    def __init__(self, keys: tuple[Any, ...], message: str) -> None:
        super().__init__(message)
        self.keys = keys


@dataclass(frozen=True)
class Variant:
    suffix: str
    settings: dict[str, Any]
    swept: dict[str, Any]


def count_combinations(settings: Any) -> int:
    sweep = settings.get("sweep") if isinstance(settings, dict) else None
    lists = sweep.values() if isinstance(sweep, dict) else ()
    return math.prod(len(values) for values in lists if isinstance(values, list))


def expand(settings: dict[str, Any], kinds: Kinds, results: Path) -> Iterator[Variant]:
    inputs = {key for kind in kinds for key in kind.input_keys}
    for swept in _combinations(settings) if "sweep" in settings else [{}]:
        chosen = deepcopy({key: value for key, value in settings.items() if key != "sweep"})
        for key, value in swept.items():
            _assign(chosen, key, value, inputs)
        suffix = "".join(f"-{key}={_label(value)}" for key, value in swept.items())
        for stem, matched in _matches(chosen, kinds, results):
            yield Variant(safe_suffix(stem + suffix), matched, swept)


def _combinations(settings: dict[str, Any]) -> list[dict[str, Any]]:
    sweep = settings["sweep"]
    if not isinstance(sweep, dict) or not sweep:
        raise ExpansionError(("sweep",), "must list values for settings, as in {mlp.width: [32, 48]}.")
    for key, values in sweep.items():
        if not isinstance(key, str) or not isinstance(values, list) or not values:
            raise ExpansionError(("sweep", key), "must be a list of one or more values, as in [32, 48].")
    # Sorted, so that reordering the config renames no job.
    keys = sorted(sweep)
    return [dict(zip(keys, values, strict=True)) for values in product(*(sweep[key] for key in keys))]


def _assign(settings: dict[str, Any], dotted_key: str, value: Any, inputs: set[str]) -> None:
    *parents, last = dotted_key.split(".")
    for parent in parents:
        if parent in inputs and isinstance(settings.get(parent), str):
            settings[parent] = {"path": settings[parent]}
        settings = settings.setdefault(parent, {})
        if not isinstance(settings, dict):
            raise ExpansionError(
                ("sweep", dotted_key), f"`{parent}` has no settings inside it. Correct the key."
            )
    settings[last] = deepcopy(value)


def _label(value: Any) -> str:
    if isinstance(value, list):
        return "x".join(map(_label, value))
    if isinstance(value, dict):
        return "+".join(_label(value[key]) for key in sorted(value, key=str))
    return json.dumps(value) if isinstance(value, bool) else str(value)


def _matches(settings: dict[str, Any], kinds: Kinds, results: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    key = next((kind.pattern_key for kind in kinds if kind.pattern_key and kind.pattern_key in settings), "")
    pattern = settings.get(key)
    if (
        not isinstance(pattern, str)
        or not glob.has_magic(pattern)
        or os.path.lexists(pattern)
        or "://" in pattern
    ):
        yield "", settings
        return
    found = glob.iglob(pattern, recursive=True)  # noqa: PTH207 (Path.glob refuses absolute patterns)
    # Or `**/*.csv` would take in, on a second run, what the first one wrote.
    own = None if isinstance(results, Url) else results.absolute()
    skipped = (own,) if own and not Path(pattern).absolute().is_relative_to(own) else ()
    paths = sorted(
        path
        for path in found
        if Path(path).is_file() and not any(map(Path(path).absolute().is_relative_to, skipped))
    )
    if not paths:
        raise ExpansionError((key,), f"no file matches {pattern}. Patterns start from {Path.cwd()}.")
    for path in paths:
        yield "-" + PurePath(re.sub(r"\.(gz|zstd?)$", "", path)).stem, settings | {key: path}
