"""Tensor manifests and digests, byte for byte as MFENX Local v2 defines them."""

import json
import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from io import BufferedIOBase
from itertools import islice
from typing import Any

import numpy as np
from blake3 import blake3
from numpy.typing import NDArray

from tilewright.formats.units import KIB, MIB
from tilewright.store.blobs import holds_exactly

MAX_CHUNK_BYTES = 16 * MIB

_CHUNK_DOMAIN = b"rarecomp-mfenx/tensor-chunk/v1\0"
_ROOT_DOMAIN = b"rarecomp-mfenx/chunked-tensor-manifest/v1\0"
_DIGEST_BYTES = 32
_HEAD_BYTES = 512
_READ_BYTES = 64 * KIB
_GEOMETRY = re.compile(
    rb'"element":"(\w{3,5})","shape":\[(\d{1,18}),(\d{1,18})\].{,80}"chunk_bytes":(\d{1,8}),'
)
# Each element type's name in a manifest and its number in a root. The wide ones are this store's own.
_ELEMENTS: dict[np.dtype[Any], tuple[str, int]] = {
    np.dtype("<i4"): ("i32", 1),
    np.dtype("<i8"): ("i64", 2),
    np.dtype("<u8"): ("u64", 3),
    **{np.dtype(f"V{8 * words}"): (f"i{64 * words}", 128 + words) for words in range(2, 64)},
}
_DTYPES = {name.encode(): dtype for dtype, (name, _) in _ELEMENTS.items()}
_I32 = _DTYPES[b"i32"]
_ROOT_ENTRY = np.dtype([("offset", "<u8"), ("length", "<u4"), ("digest", f"V{_DIGEST_BYTES}")])
_CHUNK_DIGEST = re.compile(rb'"digest":"([0-9a-f]{64})"')


def chunk_digest(data: bytes | memoryview) -> str:
    return blake3(_CHUNK_DOMAIN).update(data).hexdigest()


def chunk_digests(pieces: Iterable[NDArray[Any]], chunk_bytes: int) -> Iterator[bytes]:
    """Those of the chunks into which these contiguous runs of elements would be cut."""
    hasher, filled = blake3(_CHUNK_DOMAIN), 0
    for piece in pieces:
        data = piece.view(np.uint8).data
        while data:
            part, data = data[: chunk_bytes - filled], data[chunk_bytes - filled :]
            hasher.update(part)
            if not (filled := (filled + len(part)) % chunk_bytes):
                yield hasher.digest()
                hasher = blake3(_CHUNK_DOMAIN)
    if filled:
        yield hasher.digest()


def manifest_root(
    shape: tuple[int, int], dtype: np.dtype[Any], chunk_bytes: int, digests: Iterable[bytes]
) -> str:
    """`digests` are the chunks', in runs of any number."""
    length, done = dtype.itemsize * shape[0] * shape[1], 0
    hasher = blake3(_ROOT_DOMAIN)
    hasher.update(struct.pack("<IBQQQ", 1, _ELEMENTS[dtype][1], 2, *shape))  # Schema 1, rank 2.
    hasher.update(struct.pack("<BQIQ", 0, length, chunk_bytes, -(-length // chunk_bytes)))
    for run in digests:
        entries = np.empty(len(run) // _DIGEST_BYTES, _ROOT_ENTRY)
        offsets = chunk_bytes * np.arange(done, done := done + len(entries))
        entries["offset"], entries["length"] = offsets, np.minimum(chunk_bytes, length - offsets)
        entries["digest"] = np.frombuffer(run, _ROOT_ENTRY["digest"])
        hasher.update(entries.view(np.uint8).data)
    return hasher.hexdigest()


@cache
def zero_chunk_digest(length: int) -> str:
    hasher = blake3(_CHUNK_DOMAIN)
    for start in range(0, length, _READ_BYTES):
        hasher.update(bytes(min(_READ_BYTES, length - start)))
    return hasher.hexdigest()


def compact_json(value: Any) -> bytes:
    """The form over which digests of JSON values are taken: members in the given order, no whitespace."""
    return json.dumps(value, separators=(",", ":")).encode()


def usual_chunk_bytes(dtype: np.dtype[Any]) -> int:
    """The whole elements that fit in 1 MiB."""
    return MIB - MIB % dtype.itemsize


def matrix_type(rows: int, columns: int, dtype: np.dtype[Any] = _I32) -> dict[str, Any]:
    return {"element": _ELEMENTS[dtype][0], "shape": [rows, columns]}


class ChunkDigests(Sequence[str]):
    """Hexadecimal digests, held in 32 bytes each so that a terabyte's worth fits a small budget."""

    def __init__(self, digests: Iterable[str]) -> None:
        self._packed = bytearray()
        for digest in digests:
            self._packed += bytes.fromhex(digest)

    def __len__(self) -> int:
        return len(self._packed) // _DIGEST_BYTES

    def __getitem__(self, index: int) -> str:  # type: ignore[override]
        start = range(len(self))[index] * _DIGEST_BYTES
        return self._packed[start : start + _DIGEST_BYTES].hex()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ChunkDigests) and self._packed == other._packed

    def __hash__(self) -> int:
        return hash(bytes(self._packed))


@dataclass(frozen=True)
class TensorManifest:
    """A matrix's shape, and the digests of the equal-sized chunks that hold its rows end to end."""

    shape: tuple[int, int]
    chunk_bytes: int
    chunk_digests: Sequence[str]
    dtype: np.dtype[Any] = field(default=_I32, kw_only=True)

    @property
    def byte_length(self) -> int:
        return self.dtype.itemsize * self.shape[0] * self.shape[1]

    @cached_property
    def root(self) -> str:
        digests = map(bytes.fromhex, self.chunk_digests)
        runs = iter(lambda: b"".join(islice(digests, _READ_BYTES // _DIGEST_BYTES)), b"")
        return manifest_root(self.shape, self.dtype, self.chunk_bytes, runs)

    def chunk_length(self, index: int) -> int:
        return min(self.chunk_bytes, self.byte_length - index * self.chunk_bytes)

    def handle(self) -> dict[str, Any]:
        """How a machine image names this tensor."""
        return {
            "manifest_digest": self.root,
            "ty": matrix_type(*self.shape, self.dtype),
            "byte_length": self.byte_length,
        }

    def encode(self) -> bytes:
        """The one valid content of the manifest's file."""
        return b"".join(self.encoded_parts())

    def encoded_parts(self) -> Iterator[bytes]:
        """The manifest's bytes in parts, one for each chunk's entry."""
        head = {
            "schema_version": 1,
            "ty": matrix_type(*self.shape, self.dtype),
            "encoding": "canonical_le_row_major",
            "byte_length": self.byte_length,
            "chunk_bytes": self.chunk_bytes,
        }
        yield compact_json(head).removesuffix(b"}") + b',"chunks":['
        for index, digest in enumerate(self.chunk_digests):
            chunk = {"offset": index * self.chunk_bytes, "length": self.chunk_length(index), "digest": digest}
            yield (b"," if index else b"") + compact_json(chunk)
        yield f'],"content_root":"{self.root}"}}'.encode()


def read_manifest(file: BufferedIOBase) -> TensorManifest | None:
    """Parses a manifest. It is None unless encoding the result again gives exactly the file's bytes."""
    if not (geometry := _GEOMETRY.search(file.read(_HEAD_BYTES))) or geometry[1] not in _DTYPES:
        return None
    rows, columns, chunk_bytes = map(int, geometry.groups()[1:])
    file.seek(0)
    manifest = TensorManifest(
        (rows, columns), chunk_bytes, ChunkDigests(_digests_in(file)), dtype=_DTYPES[geometry[1]]
    )
    if not 1 <= chunk_bytes <= MAX_CHUNK_BYTES:
        return None
    if len(manifest.chunk_digests) != -(-manifest.byte_length // chunk_bytes):
        return None
    file.seek(0)
    return manifest if holds_exactly(file, manifest.encoded_parts()) else None


def _digests_in(file: BufferedIOBase) -> Iterator[str]:
    unfinished = b""
    while text := file.read(_READ_BYTES):
        entries, _, unfinished = (unfinished[-_HEAD_BYTES:] + text).rpartition(b"}")
        yield from (digest.decode() for digest in _CHUNK_DIGEST.findall(entries))
