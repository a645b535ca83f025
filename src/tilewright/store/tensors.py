"""The content-addressed store of matrices. No byte leaves it without its digest having been checked."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tilewright.errors import TilewrightError
from tilewright.store.blobs import Blobs, Folder, digest_name
from tilewright.store.manifest import (
    ChunkDigests,
    TensorManifest,
    chunk_digest,
    read_manifest,
    usual_chunk_bytes,
    zero_chunk_digest,
)
from tilewright.store.packing import pack, unpack

_DIGEST = re.compile("[0-9a-f]{64}")


class DamagedTensorError(TilewrightError):
    """A chunk or the manifest of the tensor `root` is missing or wrong. `Store.put` mends it."""

    def __init__(self, root: str, path: str, fault: str) -> None:
        super().__init__(f"{path}: {fault}, so the stored matrix is damaged. Restore it from its source.")
        self.root = root
        self.path = path


@dataclass(frozen=True)
class Tensor(TensorManifest):
    """A manifest, and the store that holds its chunks."""

    store: "Store"

    def reshaped(self, shape: tuple[int, int]) -> Self:
        """The same elements in rows of another length. It keeps the root under which it is stored."""
        if shape[0] * shape[1] != self.shape[0] * self.shape[1]:
            raise ValueError(f"{self.shape} cannot be read as {shape}")
        view = replace(self, shape=shape)
        vars(view)["root"] = self.root
        return view

    def is_zero_chunk(self, index: int) -> bool:
        """Decides from the chunk's digest, without reading it."""
        return self.chunk_digests[index] == zero_chunk_digest(self.chunk_length(index))

    def read_chunk(self, index: int, buffer: memoryview) -> memoryview:
        """Read a chunk into the start of a byte buffer, authenticate it and return that part."""
        digest = self.chunk_digests[index]
        name = self.store.chunk_name(digest)
        path = self.store.blobs.place(name)
        chunk = buffer[: self.chunk_length(index)]
        try:
            with self.store.blobs.open(name) as file:
                if name.endswith(".packed"):
                    whole = unpack(file, chunk)
                else:
                    whole = file.readinto(chunk) == len(chunk) and not file.read(1)
        except OSError as error:
            raise DamagedTensorError(self.root, path, f"cannot be read ({error.strerror})") from None
        if not whole:
            raise DamagedTensorError(self.root, path, f"does not hold {len(chunk)} bytes of values")
        if chunk_digest(chunk) != digest:
            raise DamagedTensorError(self.root, path, "does not match its digest")
        return chunk

    def area(self, rows: range, columns: range) -> NDArray[Any]:
        """The values in some rows and columns."""
        values, size = np.empty((len(rows), len(columns)), self.dtype), self.dtype.itemsize
        chunk = lru_cache(maxsize=1)(
            partial(self.read_chunk, buffer=np.empty(self.chunk_bytes, np.uint8).data)
        )
        for row, rest in zip(rows, values.view(np.uint8), strict=True):
            while len(rest):
                index, start = divmod(
                    size * (row * self.shape[1] + columns.stop) - len(rest), self.chunk_bytes
                )
                part = chunk(index)[start : start + len(rest)]
                rest[: len(part)], rest = part, rest[len(part) :]
        return values

    def pieces(self) -> Iterator[NDArray[Any]]:
        """All the elements in row-major order, as one new flat array for each chunk."""
        split_element = b""
        for index in range(len(self.chunk_digests)):
            data = np.empty(len(split_element) + self.chunk_length(index), np.uint8)
            data.data[: len(split_element)] = split_element
            self.read_chunk(index, data.data[len(split_element) :])
            whole = len(data) - len(data) % self.dtype.itemsize
            split_element = data[whole:].tobytes()
            yield data[:whole].view(self.dtype)


@dataclass(frozen=True)
class Store:
    """Blobs appear atomically under the digest of their content, so any number of writers may share them.

    `directory` is for this machine's scratch files, and also holds the blobs unless there is a `bucket`.
    """

    directory: Path
    bucket: Blobs | None = None

    @cached_property
    def blobs(self) -> Blobs:
        return self.bucket or Folder(self.directory)

    def chunk_name(self, digest: str) -> str:
        """The blob that a chunk is read from: the plain one, unless there is only a packed one."""
        plain, packed = (digest_name("chunks", digest, suffix) for suffix in ("bin", "packed"))
        return plain if self.blobs.exists(plain) or not self.blobs.exists(packed) else packed

    def chunk_path(self, digest: str) -> Path:
        return self.directory / self.chunk_name(digest)

    def manifest_path(self, root: str) -> Path:
        return self.directory / _manifest_name(root)

    def put(
        self,
        shape: tuple[int, int],
        pieces: Iterable[NDArray[Any]],
        chunk_bytes: int | None = None,
        *,
        dtype: DTypeLike = "<i4",
        plain: bool = False,
    ) -> Tensor:
        """Store a matrix given as consecutive runs of its row-major elements, replacing damaged files.

        A piece may have any length, and its buffer may be reused once the next is asked for. `plain`
        chunks are files of the bytes alone, as other readers of an MFENX store expect.
        """
        rows, columns = map(int, shape)
        dtype = np.dtype(dtype)
        chunk_bytes = chunk_bytes or usual_chunk_bytes(dtype)
        chunks = _cut_into_chunks(pieces, dtype, dtype.itemsize * rows * columns, chunk_bytes)
        digests = ChunkDigests(self._put_chunk(chunk, dtype, plain) for chunk in chunks)
        tensor = Tensor((rows, columns), chunk_bytes, digests, self, dtype=dtype)
        self.blobs.ensure(_manifest_name(tensor.root), tensor.encoded_parts)
        return tensor

    def _put_chunk(self, chunk: memoryview, dtype: np.dtype[Any], plain: bool) -> str:
        digest = chunk_digest(chunk)
        # A plain file stays, and is mended, since a striped job may rely on it.
        plain = plain or self.blobs.exists(digest_name("chunks", digest, "bin"))
        packed = None if plain else pack(chunk, dtype.itemsize)
        name = digest_name("chunks", digest, "packed" if packed else "bin")
        self.blobs.ensure(name, lambda: packed or [chunk])
        return digest

    def open(self, root: str) -> Tensor:
        """The tensor with this manifest root. Its chunks are checked as they are read."""
        if not _DIGEST.fullmatch(root):
            raise TilewrightError(f"{root!r} is not a manifest root. Give 64 lowercase hexadecimal digits.")
        path = self.blobs.place(name := _manifest_name(root))
        try:
            with self.blobs.open(name) as file:
                manifest = read_manifest(file)
        except OSError as error:
            raise DamagedTensorError(root, path, f"cannot be read ({error.strerror})") from None
        if manifest is None or manifest.root != root:
            raise DamagedTensorError(root, path, "is not the exact manifest that its name promises")
        return Tensor(
            manifest.shape, manifest.chunk_bytes, manifest.chunk_digests, self, dtype=manifest.dtype
        )


def _manifest_name(root: str) -> str:
    return digest_name("manifests", root, "json")


def _cut_into_chunks(
    pieces: Iterable[NDArray[Any]], dtype: np.dtype[Any], length: int, chunk_bytes: int
) -> Iterator[memoryview]:
    """Whole chunks inside a piece are passed on without a copy."""
    pending = np.empty(chunk_bytes, np.uint8).data
    filled = 0
    for piece in pieces:
        data = piece.astype(dtype, casting="safe", copy=False).ravel().view(np.uint8).data
        length -= len(data)
        while data:
            part, data = data[: chunk_bytes - filled], data[chunk_bytes - filled :]
            if len(part) == chunk_bytes:
                yield part
                continue
            pending[filled : filled + len(part)] = part
            filled = (filled + len(part)) % chunk_bytes
            if not filled:
                yield pending
    if length:
        raise ValueError(f"the pieces differ from the shape by {-length // dtype.itemsize} elements")
    if filled:
        yield pending[:filled]
