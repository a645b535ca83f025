"""The files of a Zarr v3 array that has no compression."""

import json
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.formats.text import read_json

METADATA = "zarr.json"
CHUNKS = "c"
# Marks a folder while its array is replaced, and so has no metadata.
UNFINISHED = "zarr.json.unfinished"

Place = tuple[int, ...]


@dataclass(frozen=True)
class ZarrArray:
    shape: tuple[int, ...]
    chunk: tuple[int, ...]
    dtype: np.dtype[Any]

    @classmethod
    def in_runs(cls, shape: tuple[int, ...], dtype: np.dtype[Any], elements: int) -> Self:
        """Each chunk is a run of up to so many consecutive elements."""
        chunk: list[int] = []
        for side in reversed(shape):
            chunk.insert(0, max(1, min(side, elements)))
            elements //= side
        return cls(shape, tuple(chunk), dtype)

    def metadata(self) -> bytes:
        names = [*(f"stack_{axis}" for axis in range(len(self.shape) - 2)), "row", "column"]
        document = {
            "zarr_format": 3,
            "node_type": "array",
            "shape": self.shape,
            "data_type": self.dtype.name,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": self.chunk}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "fill_value": 0,
            "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
            "attributes": {},
            "dimension_names": names[: len(self.shape)],
        }
        return json.dumps(document, indent=2).encode() + b"\n"

    def places(self) -> list[Place]:
        return list(
            product(*(range(-(-whole // side)) for whole, side in zip(self.shape, self.chunk, strict=True)))
        )

    def spans(self, place: Place) -> list[range]:
        sides = zip(self.shape, self.chunk, place, strict=True)
        return [range(whole)[index * side : (index + 1) * side] for whole, side, index in sides]

    def content(self, values: NDArray[Any]) -> memoryview:
        """A chunk at an edge is filled up with zeros."""
        if values.shape != self.chunk:
            values = np.pad(
                values, [(0, side - has) for side, has in zip(self.chunk, values.shape, strict=True)]
            )
        return np.ascontiguousarray(values, self.dtype).reshape(-1).view(np.uint8).data


def chunk_name(place: Place) -> str:
    return "/".join([CHUNKS, *map(str, place)])


def check_replaceable(folder: Path) -> None:
    """Refuse a destination that holds anything but an array of this version, finished or not."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if (folder / UNFINISHED).is_file() and not (folder / METADATA).exists():
        return
    match read_json(folder / METADATA) if (folder / METADATA).is_file() else None:
        case {"node_type": "array", "chunk_key_encoding": {"name": "default"} as encoding}:
            if encoding.get("configuration", {}).get("separator", "/") == "/":
                return
    raise TilewrightError(f"{folder}: exists, and is not a Zarr v3 array. Move it, or give another name.")
