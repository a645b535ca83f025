"""Text and JSON as editors, spreadsheets and Windows save them."""

import codecs
import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

from tilewright.errors import TilewrightError
from tilewright.formats.compression import read_input
from tilewright.formats.foreign import START_BYTES, foreign_kind
from tilewright.formats.units import MIB

MAX_DOCUMENT_BYTES = 512 * MIB
MAX_NESTING = 256

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Text from a user's file, without the characters that would steer a terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)


def detect_encoding(start: bytes) -> str:
    """The Unicode encoding that a file's first bytes show. Decoding with it drops a byte order mark."""
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if start[:1] == b"\0":
        return "utf-16-be"
    if start[1:2] == b"\0":
        return "utf-16-le"
    return "utf-8-sig"


def read_text(path: Path, limit: int = MAX_DOCUMENT_BYTES) -> str:
    """A whole text file with its line ends as they are: Unicode, or failing that Windows-1252."""
    data = read_input(path, limit)
    if kind := foreign_kind(data[:START_BYTES]):
        raise TilewrightError(f"{path}: is {kind.name}. {kind.remedy or 'Save it as plain text'}.")
    encoding = detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeError as error:
        problem = error
    if encoding == "utf-8-sig" and b"\0" not in data:
        try:
            return data.decode("cp1252")
        except UnicodeError as error:
            problem = error
    raise TilewrightError(f"{path}: is not text that can be read ({problem}). Save it as UTF-8.")


def parse_json(text: str, name: str) -> Any:
    """Parse JSON, refusing repeated keys and deep nesting. `name` is the file, for messages."""

    def unique_members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members = dict(pairs)
        if len(members) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise TilewrightError(f"{name}: the key {key!r} appears twice in one object. Keep one.")
        return members

    try:
        document = json.loads(text, object_pairs_hook=unique_members)
        too_deep = _nesting(document) > MAX_NESTING
    except json.JSONDecodeError as error:
        raise TilewrightError(
            f"{name}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}). "
            "Correct it there, or export the file again."
        ) from None
    except ValueError:
        raise TilewrightError(f"{name}: holds a number thousands of digits long. Shorten it.") from None
    except RecursionError:
        too_deep = True
    if too_deep:
        raise TilewrightError(f"{name}: is nested more than {MAX_NESTING} levels deep. Flatten it.")
    return document


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), str(path))


def _nesting(document: Any) -> int:
    depth = 0
    level = [document]
    while level := [node for node in level if type(node) in (dict, list)]:
        level = [child for node in level for child in (node.values() if type(node) is dict else node)]
        depth += 1
    return depth
