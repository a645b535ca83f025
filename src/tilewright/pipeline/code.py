"""The digest of the code that a step runs, found by following imports so that no list can fall behind."""

import ast
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from blake3 import blake3

from tilewright.files import write_bytes
from tilewright.native.cache import cache_directory
from tilewright.pipeline.digests import digest_value
from tilewright.schemas import load_schema

_SOURCE_ROOT = Path(__file__).resolve().parents[2]
_PACKAGE = "tilewright"
_RUNNER = "tilewright.pipeline.runner"


@cache
def code_digest(functions: tuple[str, ...], schemas: tuple[str, ...]) -> str:
    """Covers these `module:function`s, the runner that calls them, and the schemas that they write to."""
    modules = modules_of([_RUNNER, *(function.partition(":")[0] for function in functions)])
    return digest_value([modules, {name: load_schema(name) for name in ("receipt", *schemas)}])


def modules_of(modules: Iterable[str]) -> dict[str, str]:
    """The digests of these modules and of all of Tilewright that they import, at the top or later."""
    reached: dict[str, str] = {}
    pending = list(modules)
    while pending:
        if (name := pending.pop()) not in reached and (found := _scan(name)):
            reached[name], imported = found
            pending += [*imported, name.rpartition(".")[0]]
    return reached


@cache
def _scan(module: str) -> tuple[str, list[str]] | None:
    """A module's digest, with its templates, and the names that it imports. None if it is no module."""
    base = _SOURCE_ROOT.joinpath(*module.split("."))
    path = next((path for path in (base / "__init__.py", Path(f"{base}.py")) if path.is_file()), None)
    if path is None or not module:
        return None
    source = path.read_bytes()
    hasher = blake3(source)
    for template in sorted(path.parent.glob("templates/*")):
        hasher.update(template.read_bytes())
    return hasher.hexdigest(), _imports(source)


def _imports(source: bytes) -> list[str]:
    # Parsing every module anew would add half a second to each run.
    entry = cache_directory() / "imports" / blake3(source).hexdigest(16)
    with suppress(OSError, ValueError):
        match json.loads(entry.read_bytes()):
            case [list(names), seal] if seal == digest_value(names):
                return names
    names = [name for name in _imported_by(ast.parse(source)) if name.partition(".")[0] == _PACKAGE]
    with suppress(OSError):
        write_bytes(entry, json.dumps([names, digest_value(names)]).encode())
    return names


def _imported_by(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Import(names=names):
            yield from (alias.name for alias in names)
        case ast.ImportFrom(module=str(module), names=names):
            yield from (module, *(f"{module}.{alias.name}" for alias in names))
        case ast.If(test=ast.Name(id="TYPE_CHECKING"), orelse=others):
            for other in others:
                yield from _imported_by(other)
        case _:
            for child in ast.iter_child_nodes(node):
                if not isinstance(child, ast.expr):
                    yield from _imported_by(child)
