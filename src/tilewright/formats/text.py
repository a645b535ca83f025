"""Text and JSON as editors, spreadsheets and Windows save them."""

import codecs
import json
import logging
import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from tilewright.errors import TilewrightError
from tilewright.formats.compression import read_input
from tilewright.formats.foreign import START_BYTES, foreign_kind
from tilewright.formats.units import MIB

MAX_DOCUMENT_BYTES = 512 * MIB
MAX_NESTING = 256

# Latin-1 decodes any bytes, so the library never goes on to a declared encoding or a statistical guess.
_LAST_RESORT = "latin-1"
_LOG = logging.getLogger(__name__)
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Text from a user's file, without the characters that would steer a terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)


class Decoded(NamedTuple):
    """`mark_bytes` is the length of the byte order mark, which `text` leaves out."""

    text: str
    encoding: str = "utf-8"
    mark_bytes: int = 0
    warnings: tuple[str, ...] = ()


def decode(data: bytes, name: str, *encodings: str | None) -> Decoded:
    """By a byte order mark, or else the first of `encodings` that fits: by default UTF-8 and Windows-1252."""
    try:
        stated = [codecs.lookup(encoding).name for encoding in encodings if encoding is not None]
    except (LookupError, TypeError, ValueError):
        raise TilewrightError(f"{name}: `encoding` is {encodings[-1]!r}. Give one such as cp1251.") from None
    if not stated and data.isascii():  # Spares most processes the import.
        return Decoded(data.decode())
    from bs4.dammit import UnicodeDammit

    found = UnicodeDammit(data, user_encodings=[*(stated or ("utf-8", "windows-1252")), _LAST_RESORT])
    encoding = str(found.original_encoding)
    if stated and encoding == _LAST_RESORT:
        raise TilewrightError(f"{name}: is not {encodings[-1]} text. Correct `encoding`.")
    warning = f"It is not Unicode, and was read as {encoding}. If that is wrong, set `encoding`."
    warnings = () if stated or encoding.startswith("utf") else (warning,)
    return Decoded(found.unicode_markup or "", encoding, len(data) - len(found.markup), warnings)


def read_decoded(path: Path, *encodings: str | None, limit: int = MAX_DOCUMENT_BYTES) -> Decoded:
    """A whole text file, with its line ends as they are."""
    data = read_input(path, limit)
    if kind := foreign_kind(data[:START_BYTES]):
        raise TilewrightError(f"{path}: is {kind.name}. {kind.remedy or 'Save it as plain text'}.")
    decoded = decode(data, str(path), *encodings)
    if "\0" in decoded.text[:2]:
        raise TilewrightError(
            f"{path}: is binary, or UTF-16 without a byte order mark. "
            "Save it as UTF-8 or, for buffers, set `encoding` to utf-16le or utf-16be."
        )
    return decoded


def read_text(path: Path, limit: int = MAX_DOCUMENT_BYTES) -> str:
    """For configs and JSON documents, which have no `encoding` option."""
    decoded = read_decoded(path, limit=limit)
    if decoded.encoding == _LAST_RESORT:
        raise TilewrightError(f"{path}: is not text that can be read. Save it as UTF-8.")
    if decoded.warnings:
        _LOG.warning("Warning: %s: is not Unicode, and was read as Windows-1252. Save it as UTF-8.", path)
    return decoded.text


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
