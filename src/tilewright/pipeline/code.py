"""The digest of the code that a step runs, found by following imports so that no list can fall behind."""

import re
from functools import cache
from pathlib import Path

from blake3 import blake3

from tilewright.pipeline.digests import digest_value

_SOURCE_ROOT = Path(__file__).resolve().parents[2]
_IMPORT = re.compile(
    rb"^[ \t]*(?:from (tilewright[\w.]*) import (\([^)]*\)|.*)|import (tilewright[\w.]*))", re.MULTILINE
)


@cache
def code_digest(module: str) -> str:
    return digest_value(modules_of(module))


def modules_of(module: str) -> dict[str, str]:
    """The digests of the module, of all of Tilewright that it imports, and of the runner that calls it."""
    reached: dict[str, str] = {}
    pending = [module, "tilewright.pipeline.runner"]
    while pending:
        if (name := pending.pop()) not in reached and (found := _scan(name)):
            reached[name], imported = found
            pending += imported
    return reached


@cache
def _scan(module: str) -> tuple[str, list[str]] | None:
    """A module's digest, with its templates, and the names that it imports. None if it is no module."""
    base = _SOURCE_ROOT.joinpath(*module.split("."))
    path = next((path for path in (base.with_suffix(".py"), base / "__init__.py") if path.is_file()), None)
    if path is None:
        return None
    source = path.read_bytes()
    hasher = blake3(source)
    for template in sorted(path.parent.glob("templates/*")):
        hasher.update(template.read_bytes())
    imported = []
    for package, members, plain in _IMPORT.findall(source):
        imported.append((package or plain).decode())
        if (_SOURCE_ROOT / package.decode().replace(".", "/")).is_dir():
            imported += [f"{package.decode()}.{member}" for member in re.findall(r"\w+", members.decode())]
    return hasher.hexdigest(), imported
