"""Config files, read more strictly than Snakemake reads them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from tilewright.errors import TilewrightError
from tilewright.formats.text import parse_json, read_text
from tilewright.formats.units import MIB

MAX_CONFIG_BYTES = 16 * MIB
MAX_CONFIG_NODES = 1_000_000
MAX_CONFIG_DEPTH = 16

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_config(path: Path) -> tuple[dict[str, Any], list[str]]:
    """A YAML or JSON config, and a message for each key that it repeats."""
    text = read_text(path, MAX_CONFIG_BYTES)
    config, repeats = (parse_json(text, str(path)), []) if _is_json(text) else parse_yaml(text, str(path))
    if not isinstance(config, dict):
        raise TilewrightError(
            f"{path}: holds no settings. Start it with `jobs:`; `tilewright init` writes one."
        )
    return config, repeats


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def parse_yaml(text: str, origin: str) -> tuple[Any, list[str]]:
    try:
        repeats = list(_repeated_keys(yaml.compose(text, _Loader), origin))
        return yaml.load(text, _Loader), repeats
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        problem = f"{place}: not valid YAML ({error.problem})"
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        problem = f": not valid YAML ({str(error).partition(chr(10))[0]})"
    raise TilewrightError(f"{origin}{problem}. Indent with spaces, and quote text that holds : * or #.")


def _repeated_keys(root: yaml.Node | None, origin: str) -> Iterator[str]:
    pending: list[tuple[yaml.Node | None, tuple[str, ...]]] = [(root, ())]
    for visited, (node, keys) in enumerate(pending):
        if visited + len(pending) > 2 * MAX_CONFIG_NODES or len(keys) > MAX_CONFIG_DEPTH:
            raise TilewrightError(f"{origin}: is nested too deeply, or its aliases expand too far. Trim it.")
        if isinstance(node, yaml.SequenceNode):
            pending.extend((item, (*keys, str(index))) for index, item in enumerate(node.value))
        elif isinstance(node, yaml.MappingNode):
            first_lines: dict[str, int] = {}
            for key, value in node.value:
                name = key.value if isinstance(key, yaml.ScalarNode) else "?"
                line = key.start_mark.line + 1
                if name in first_lines:
                    place, lines = describe_place((*keys, name)), f"lines {first_lines[name]} and {line}"
                    yield f"{place}: given twice in {origin}, on {lines}. Keep one."
                first_lines[name] = line
                pending.append((value, (*keys, name)))


def describe_place(keys: tuple[Any, ...]) -> str:
    """A path of keys from the top of the config, in words."""
    if len(keys) < 2 or keys[0] != "jobs":
        return f"key {'.'.join(map(str, keys))}"
    return f"job {keys[1]}" + (f", key {'.'.join(map(str, keys[2:]))}" if keys[2:] else "")
