"""Config files, read more strictly than Snakemake reads them."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

import yaml

from tilewright.errors import TilewrightError
from tilewright.formats.text import parse_json, read_text
from tilewright.formats.units import MIB

MAX_CONFIG_BYTES = 16 * MIB
MAX_CONFIG_NODES = 1_000_000
MAX_CONFIG_DEPTH = 16

_INTEGER = re.compile(r"[-+]?(?:0x[0-9a-fA-F][0-9a-fA-F_]*|0o[0-7][0-7_]*|0b[01][01_]*|[0-9][0-9_]*)$")
_FLOAT = re.compile(
    r"[-+]?(?:(?:[0-9][0-9_]*\.?[0-9_]*|\.[0-9][0-9_]*)(?:[eE][-+]?[0-9]+)?|\.(?:inf|Inf|INF|nan|NaN|NAN))$"
)
_MISREAD_NUMBER = re.compile(r"(?<![\w.])(?:0[0-9_o]|[0-9][0-9_]*(?::[0-9]|(?:\.[0-9]*)?[eE]))")
_NUMBER_TAGS = {"tag:yaml.org,2002:int": _INTEGER, "tag:yaml.org,2002:float": _FLOAT}
_YAML_1_1: Any = yaml.resolver.Resolver()


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Numbers as meant. YAML 1.1 takes 010 for eight, 1:30 for ninety, and 008 and 1e9 for text."""

    yaml_implicit_resolvers: ClassVar = {
        first: [resolver for resolver in resolvers if resolver[0] not in _NUMBER_TAGS]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """A name such as 008 or 1e3 stays text, as a key and after `job`."""
        for key, value in node.value:
            for name in (key, value) if key.value == "job" else (key,):
                if name.tag in _NUMBER_TAGS:
                    name.tag = _YAML_1_1.resolve(yaml.ScalarNode, name.value, (True, False))
        return super().construct_mapping(node, deep)


def _construct_number(loader: _Loader, node: yaml.ScalarNode) -> int | float:
    text = node.value.replace("_", "")
    if re.match(r"[-+]?0[xob]", text):
        return int(text, 0)
    return float(text.replace(".", "")) if text[-1:].isalpha() else read_number(text)


for _tag, _pattern in _NUMBER_TAGS.items():
    _Loader.add_implicit_resolver(_tag, _pattern, list("-+.0123456789"))
    _Loader.add_constructor(_tag, _construct_number)


def read_number(text: str) -> int | float:
    """Decimal text, exactly if it is a whole number without a point. Raises ValueError."""
    if whole := re.fullmatch(r"([-+]?[0-9]+)(?:[eE]\+?([0-9]{1,2}))?", text):
        return int(whole[1]) * int(10 ** int(whole[2] or 0))
    return float(text)


def read_config(path: Path) -> tuple[dict[str, Any], list[str]]:
    """A YAML or JSON config, and a message for each key that it repeats."""
    text = read_text(path, MAX_CONFIG_BYTES)
    config, repeats = (parse_json(text, str(path)), []) if _is_json(text) else parse_yaml(text, str(path))
    if not isinstance(config, dict):
        raise TilewrightError(
            f"{path}: holds no settings. Start it with `jobs:`; `tilewright init` writes one."
        )
    return config, repeats


def with_decimal_numbers(value: Any, files: Iterable[Path]) -> Any:
    """Mend `value`, which is all or part of a config that Snakemake has read from `files` as YAML 1.1."""
    for path in reversed(list(files)):
        with suppress(TilewrightError, yaml.YAMLError, ValueError):
            text = read_text(path, MAX_CONFIG_BYTES)
            if _MISREAD_NUMBER.search(text) and not _is_json(text):
                value = _mend_within(value, yaml.safe_load(text), parse_yaml(text, str(path))[0])
    return value


def _mend_within(value: Any, misread: Any, meant: Any) -> Any:
    """Mend `value` from each mapping in a file that it may have been taken from."""
    if isinstance(misread, dict) and isinstance(meant, dict):
        if isinstance(value, dict) and not value.keys().isdisjoint(misread.keys()):
            value = _mend(value, misread, meant)
        for key in misread:
            value = _mend_within(value, misread[key], meant.get(key))
    return value


def _mend(value: Any, misread: Any, meant: Any) -> Any:
    if isinstance(value, dict) and isinstance(misread, dict) and isinstance(meant, dict):
        return {
            key: _mend(item, misread[key], meant[key]) if key in misread and key in meant else item
            for key, item in value.items()
        }
    return meant if value == misread else value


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
