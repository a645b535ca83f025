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

MAX_JOBS = 100_000

# These would need quoting in a cluster's submit command, or mean something to Snakemake.
_UNSAFE_IN_NAME = re.compile(r"[^\w.=+@ -]")


class ExpansionError(Exception):
    def __init__(self, keys: tuple[Any, ...], message: str) -> None:
        super().__init__(message)
        self.keys = keys


@dataclass(frozen=True)
class Variant:
    suffix: str
    settings: dict[str, Any]
    swept: dict[str, Any]


def expand(settings: dict[str, Any]) -> Iterator[Variant]:
    for swept in _combinations(settings) if "sweep" in settings else [{}]:
        chosen = deepcopy({key: value for key, value in settings.items() if key != "sweep"})
        for key, value in swept.items():
            _assign(chosen, key, value)
        suffix = "".join(f"-{key}={_label(value)}" for key, value in swept.items())
        for stem, matched in _matches(chosen):
            yield Variant(_UNSAFE_IN_NAME.sub("_", stem + suffix), matched, swept)


def _combinations(settings: dict[str, Any]) -> list[dict[str, Any]]:
    sweep = settings["sweep"]
    if not isinstance(sweep, dict) or not sweep:
        raise ExpansionError(("sweep",), "must list values for settings, as in {mlp.width: [32, 48]}.")
    for key, values in sweep.items():
        if not isinstance(key, str) or not isinstance(values, list) or not values:
            raise ExpansionError(("sweep", key), "must be a list of one or more values, as in [32, 48].")
    if math.prod(map(len, sweep.values())) > MAX_JOBS:
        raise ExpansionError(("sweep",), f"has more than {MAX_JOBS:,} combinations. List fewer values.")
    # Sorted, so that reordering the config renames no job.
    keys = sorted(sweep)
    return [dict(zip(keys, values, strict=True)) for values in product(*(sweep[key] for key in keys))]


def _assign(settings: dict[str, Any], dotted_key: str, value: Any) -> None:
    *parents, last = dotted_key.split(".")
    for parent in parents:
        if parent in ("left", "right", "claimed") and isinstance(settings.get(parent), str):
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


def _matches(settings: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    key = "buffers" if "buffers" in settings else "program"
    pattern = settings.get(key)
    if not isinstance(pattern, str) or not glob.has_magic(pattern) or os.path.lexists(pattern):
        yield "", settings
        return
    found = glob.iglob(pattern, recursive=True)  # noqa: PTH207 (Path.glob refuses absolute patterns)
    paths = sorted(path for path in found if Path(path).is_file())
    if not paths:
        raise ExpansionError((key,), f"no file matches {pattern}. Patterns start from {Path.cwd()}.")
    for path in paths:
        yield "-" + PurePath(re.sub(r"\.(gz|zstd?)$", "", path)).stem, settings | {key: path}
