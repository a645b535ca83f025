"""Tensor manifests and digests, byte for byte as MFENX Local v2 defines them."""

import json
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from blake3 import blake3

from tilewright.files import MIB

ELEMENT_BYTES = 4
MAX_CHUNK_BYTES = 16 * MIB

_CHUNK_DOMAIN = b"rarecomp-mfenx/tensor-chunk/v1\0"
_ROOT_DOMAIN = b"rarecomp-mfenx/chunked-tensor-manifest/v1\0"
_GEOMETRY = re.compile(rb'"shape":\[(\d{1,18}),(\d{1,18})\].{,80}"chunk_bytes":(\d{1,8}),')
_CHUNK_DIGEST = re.compile(rb'"digest":"([0-9a-f]{64})"')


def chunk_digest(data: bytes | memoryview) -> str:
    return blake3(_CHUNK_DOMAIN).update(data).hexdigest()


def compact_json(value: Any) -> bytes:
    """The form over which digests of JSON values are taken: members in the given order, no whitespace."""
    return json.dumps(value, separators=(",", ":")).encode()


def matrix_type(rows: int, columns: int) -> dict[str, Any]:
    return {"element": "i32", "shape": [rows, columns]}


@dataclass(frozen=True)
class Manifest:
    """A matrix's shape, and the digests of the equal-sized chunks that hold its rows end to end."""

    shape: tuple[int, int]
    chunk_bytes: int
    chunk_digests: tuple[str, ...]

    @property
    def byte_length(self) -> int:
        return ELEMENT_BYTES * self.shape[0] * self.shape[1]

    @cached_property
    def root(self) -> str:
        hasher = blake3(_ROOT_DOMAIN)
        hasher.update(struct.pack("<IBQQQ", 1, 1, 2, *self.shape))  # Schema 1, element i32, rank 2.
        hasher.update(struct.pack("<BQIQ", 0, self.byte_length, self.chunk_bytes, len(self.chunk_digests)))
        for index, digest in enumerate(self.chunk_digests):
            hasher.update(struct.pack("<QI", index * self.chunk_bytes, self.chunk_length(index)))
            hasher.update(bytes.fromhex(digest))
        return hasher.hexdigest()

    def chunk_length(self, index: int) -> int:
        return min(self.chunk_bytes, self.byte_length - index * self.chunk_bytes)

    def handle(self) -> dict[str, Any]:
        """How a machine image names this tensor."""
        return {"manifest_digest": self.root, "ty": matrix_type(*self.shape), "byte_length": self.byte_length}

    def encode(self) -> bytes:
        """The one valid content of the manifest's file."""
        encoded = bytearray()
        for part in self._encoded_parts():
            encoded += part
        return bytes(encoded)

    def _encoded_parts(self) -> Iterator[bytes]:
        # Written chunk by chunk: a tree of JSON objects would take several times the memory.
        head = {
            "schema_version": 1,
            "ty": matrix_type(*self.shape),
            "encoding": "canonical_le_row_major",
            "byte_length": self.byte_length,
            "chunk_bytes": self.chunk_bytes,
        }
        yield compact_json(head).removesuffix(b"}") + b',"chunks":['
        for index, digest in enumerate(self.chunk_digests):
            chunk = {"offset": index * self.chunk_bytes, "length": self.chunk_length(index), "digest": digest}
            yield b"," * (index > 0) + compact_json(chunk)
        yield f'],"content_root":"{self.root}"}}'.encode()


def decode_manifest(data: bytes) -> Manifest | None:
    """The manifest whose file is exactly `data`, if any: it is derived again from its free choices."""
    if not (geometry := _GEOMETRY.search(data)):
        return None
    rows, columns, chunk_bytes = map(int, geometry.groups())
    digests = tuple(match[1].decode() for match in _CHUNK_DIGEST.finditer(data))
    manifest = Manifest((rows, columns), chunk_bytes, digests)
    if not 1 <= chunk_bytes <= MAX_CHUNK_BYTES or len(digests) != -(-manifest.byte_length // chunk_bytes):
        return None
    return manifest if manifest.encode() == data else None
