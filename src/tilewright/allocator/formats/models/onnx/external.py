"""The files beside an ONNX model that hold its tensors. Planning a run asks too, so this needs no onnx."""

import re
from pathlib import Path, PurePosixPath

from tilewright.formats.compression import open_input
from tilewright.formats.units import GIB, KIB, MIB
from tilewright.urls.url import is_file

# In protobuf, an entry of a tensor's `external_data`: the key, and the tag and length of the value.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x1f])")
_LONGEST_ENTRY = 8 * KIB
_PIECE_BYTES = MIB
_MOST_PIECES = 2 * GIB // _PIECE_BYTES


def data_files(model: Path) -> dict[str, Path]:
    """Those that exist in the model's folder or below, by their names in it. No other is ever opened."""
    names, window = set(), b""
    with open_input(model) as stream:
        for _ in range(_MOST_PIECES):
            if not (piece := stream.read(_PIECE_BYTES)):
                break
            window = window[-_LONGEST_ENTRY:] + piece
            for match in _LOCATION.finditer(window):
                end = match.end() + sum((byte & 0x7F) << 7 * place for place, byte in enumerate(match[1]))
                if end <= len(window):
                    names.add(window[match.end() : end].decode(errors="replace"))
    return {
        name: model.parent / name
        for name in sorted(names)
        if _stays_inside(PurePosixPath(name)) and is_file(model.parent / name)
    }


def _stays_inside(name: PurePosixPath) -> bool:
    return not name.is_absolute() and ".." not in name.parts
