"""A store's blobs in a bucket."""

import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from typing import BinaryIO

from tilewright.store.blobs import Blobs
from tilewright.store.tensors import Store
from tilewright.urls.url import Url


def store_at(place: Path) -> Store:
    """In a folder, or in a bucket with the system's folder for scratch files."""
    return Store(Path(tempfile.gettempdir()), Bucket(place)) if isinstance(place, Url) else Store(place)


@dataclass(frozen=True)
class Bucket(Blobs):
    url: Url

    def place(self, name: str) -> str:
        return str(self.url / name)

    def open(self, name: str) -> BufferedIOBase:
        return (self.url / name).open("rb")

    def create(self, name: str) -> AbstractContextManager[BinaryIO]:
        return (self.url / name).create()

    def exists(self, name: str) -> bool:
        return (self.url / name).is_file()

    def remove(self, name: str) -> None:
        (self.url / name).unlink()

    def listing(self, folder: str) -> Iterator[tuple[str, int]]:
        for url, version in (self.url / folder).versions().items():
            yield str(url.relative_to(self.url)), version.size
