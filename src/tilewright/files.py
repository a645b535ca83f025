"""Writing files that appear whole or not at all."""

import gzip
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tilewright.errors import TilewrightError

TEMPORARY_SUFFIX = ".partial"


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path` and rename on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.urandom(8).hex()}{TEMPORARY_SUFFIX}")
    try:
        with temporary.open("xb") as file:
            yield file
        temporary.replace(path)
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
    if output.exists() and not output.is_file():
        raise TilewrightError(f"{output}: is not a regular file. Give the name of a file to write.")
    if suffixes and output.suffix not in suffixes:
        raise TilewrightError(
            f"{output}: cannot be written in that format. End its name in {' or '.join(suffixes)}."
        )
    if output.exists() and any(path and path.exists() and path.samefile(output) for path in inputs):
        raise TilewrightError(f"{output}: is also an input. Write the result to another file.")
