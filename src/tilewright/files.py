"""Writing files that appear whole or not at all."""

import gzip
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tilewright.errors import TilewrightError
from tilewright.urls.url import Url, as_path, real_path

_TEMPORARY_NAME = re.compile(r"\.[0-9a-f]{16}\.partial")
# A path has lost the second slash of a URL.
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/")


def is_temporary(name: str) -> bool:
    """Whether a file of this name is one that `atomic_write` has not finished."""
    return bool(_TEMPORARY_NAME.fullmatch(name))


def destination(path: Path) -> Path:
    """The file that writing to `path` replaces, after any symbolic links."""
    target = as_path(path)
    if target.is_in_bucket if isinstance(target, Url) else not _URL.match(str(path)):
        return real_path(target)
    url = re.sub(":/+", "://", str(path), count=1)
    raise TilewrightError(f"{url}: cannot be written. Give a local file, or an s3:// or gs:// URL.")


@contextmanager
def atomic_write(path: Path, follow_links: bool = True) -> Iterator[BinaryIO]:
    """Write beside the destination and rename on success.

    With `follow_links` the file keeps its mode and the links to it. Otherwise a link is replaced.
    """
    target = destination(path) if follow_links else path
    if isinstance(target, Url):
        with target.create() as upload:
            yield upload
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with temporary.open("xb") as file:
            if follow_links and target.exists():
                os.fchmod(file.fileno(), stat.S_IMODE(target.stat().st_mode))
            yield file
        temporary.replace(target)
    except OSError as error:
        if error.filename == str(temporary):  # That name would mean nothing to the user.
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    """Write atomically. A `.gz` file is compressed with no time or name, so equal data gives equal bytes."""
    with atomic_write(path) as file:
        if path.suffix == ".gz":
            with gzip.GzipFile(filename="", fileobj=file, mode="wb", compresslevel=6, mtime=0) as packed:
                packed.write(data)
        else:
            file.write(data)


def check_output(output: Path | None, *inputs: Path | None, suffixes: tuple[str, ...] = ()) -> None:
    """Refuse, before any work is done, an output that would fail or would destroy an input."""
    if output is None:
        return
    target = destination(output)
    if target.exists() and not target.is_file():
        raise TilewrightError(f"{output}: is not a regular file. Give the name of a file to write.")
    if suffixes and output.suffix not in suffixes:
        raise TilewrightError(
            f"{output}: cannot be written in that format. End its name in {' or '.join(suffixes)}."
        )
    for path in filter(None, inputs):
        if isinstance(path, Url) or isinstance(target, Url):
            destroys = target.is_relative_to(path)
        else:
            places = (target, *target.parents)
            destroys = path.exists() and any(place.exists() and path.samefile(place) for place in places)
        if destroys:
            relation = "lies inside" if path.is_dir() else "is also"
            raise TilewrightError(f"{output}: {relation} an input. Write the result to another file.")
