"""A URL that can stand wherever a path is read, listed, written whole or removed."""

import io
import os
import re
import stat
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path, PosixPath
from typing import Any, BinaryIO, NamedTuple, Self, TypeVar, cast
from urllib.parse import unquote

from tilewright.errors import RequestError, TilewrightError
from tilewright.urls.client import CHANGED, client_for, explained
from tilewright.urls.streams import RangeReader, Writer

BUCKET_SCHEMES = ("s3", "gs")

_WEB_SCHEMES = ("https", "http")
# A path has lost the second slash of a URL.
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):/")
_BUCKET, _WEB_HOST = re.compile(r"[^:@]*"), re.compile(r"(\[[^@]*\]|[^:@]*)(:\d+)?")
# An object has at most 10,000 parts.
_PART_BYTES = 16 << 20
# Up to this size a web server need not serve ranges.
_MOST_WHOLE_BYTES = 16 << 20
_REQUESTS_AT_ONCE = 16

Item = TypeVar("Item")
Result = TypeVar("Result")


class Version(NamedTuple):
    """The `tag` changes with the content. Where it is empty, the server promises nothing."""

    size: int
    tag: str
    modified: float


def as_path(text: str | os.PathLike[str]) -> Path:
    """A `Url`, or else a local path."""
    if isinstance(text, Url):
        return text
    if not (match := _SCHEME.match(text := os.fsdecode(text))):
        return Path(text)
    url = Url(text)
    scheme, host = match[1], "".join(url.parts[1:2])
    is_web = scheme in _WEB_SCHEMES
    # A secret key may hold a slash, which ends the host before its `@`.
    is_odd = not (_WEB_HOST if is_web else _BUCKET).fullmatch(host)
    if (is_odd and "@" in text) or (is_web and "?" in text):
        raise TilewrightError(
            f"A URL that starts with {scheme}:// has a user or a query, which may be a secret and would be "
            "written to logs. Give it without them, or download the file."
        )
    if scheme in (*BUCKET_SCHEMES, *_WEB_SCHEMES) and host:
        return url
    if "://" in text:
        raise TilewrightError(f"{url}: is not a kind of URL that is supported. Use s3://, gs:// or https://.")
    return Path(text)


def is_file(path: Path) -> bool:
    """Unlike the method, it takes a local path that cannot be examined for no file."""
    return path.is_file() if isinstance(path, Url) else os.path.isfile(path)  # noqa: PTH113


def is_folder(path: Path) -> bool:
    return path.is_dir() if isinstance(path, Url) else os.path.isdir(path)  # noqa: PTH112


def is_link(path: Path) -> bool:
    return not isinstance(path, Url) and path.is_symlink()


def real_path(path: Path) -> Path:
    """After any symbolic links."""
    return path if isinstance(path, Url) else Path(os.path.realpath(path))


def names_in(folder: Path) -> set[str]:
    """None if there is no such folder."""
    if isinstance(folder, Url):
        return {child.name for child in folder.iterdir()}
    with suppress(FileNotFoundError, NotADirectoryError):
        return set(os.listdir(folder))  # noqa: PTH208 (only names are needed)
    return set()


def files_under(folder: Path) -> list[Path]:
    """At any depth, in order. None if there is no such folder."""
    if isinstance(folder, Url):
        return sorted(folder.versions())
    walk = os.walk(folder, followlinks=True)
    return sorted(Path(parent, name) for parent, _, names in walk for name in names)


def overlapped(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """As `map`. Where the items are URLs, several are worked on at once, as each waits for its server."""
    items = list(items)
    if len(items) < 2 or not isinstance(items[0], Url):
        return list(map(work, items))
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(work, items))


class Url(PosixPath):
    """A folder is there while an object's name starts with its own. A web server has no folders."""

    def __str__(self) -> str:
        return re.sub(r"^(\w+):/(?!/)", r"\1://", super().__str__())

    def __fspath__(self) -> str:
        raise TypeError(f"{self} is not a local path")

    @property
    def is_in_bucket(self) -> bool:
        return self.parts[0][:-1] in BUCKET_SCHEMES

    @property
    def client(self) -> Any:
        return client_for(self.parts[0][:-1], self.parts[1])

    @property
    def key(self) -> str:
        key = "/".join(self.parts[2:])
        return key if self.is_in_bucket else unquote(key)

    def version(self) -> Version:
        with explained(self, "read"):
            if not self.key:
                raise FileNotFoundError
            return _version(self.client.head(self.key))

    def versions(self) -> dict[Self, Version]:
        """Those of all the objects in a folder, at any depth."""
        with suppress(FileNotFoundError), explained(self, "listed"):
            found = self.client.list(self.key or None).collect() if self.is_in_bucket else []
            return {self._in_bucket(each["path"]): _version(each) for each in found}
        return {}

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        size, _, modified = self.version()
        return os.stat_result((stat.S_IFREG, 0, 0, 1, 0, 0, size, modified, modified, modified))

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        with suppress(FileNotFoundError):
            return bool(self.version())
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return not self.is_file() and self._has_objects()

    def exists(self, *, follow_symlinks: bool = True) -> bool:
        return self.is_file() or self._has_objects()

    def iterdir(self) -> Generator[Self, None, None]:
        names = []
        with suppress(FileNotFoundError), explained(self, "listed"):
            if self.is_in_bucket:
                found = self.client.list_with_delimiter(self.key or None)
                names = [*found["common_prefixes"], *(each["path"] for each in found["objects"])]
        yield from (self._in_bucket(name) for name in names if name != self.key)

    def glob(self, pattern: str, **options: Any) -> Generator[Self, None, None]:
        first, _, rest = pattern.rstrip("/").partition("/")
        for child in self.iterdir():
            if fnmatchcase(child.name, first):
                yield from child.glob(rest) if rest else [child]

    def read_bytes(self) -> bytes:
        return self.read_with_tag()[0]

    def read_with_tag(self) -> tuple[bytes, str]:
        with explained(self, "read"):
            answer = self.client.get(self.key)
            tag = _version(answer.meta).tag
            return bytes(answer.bytes()), tag

    def read_text(self, encoding: str | None = None, errors: str | None = None, newline: Any = None) -> str:
        return self.read_bytes().decode(encoding or "utf-8", errors or "strict")

    def open(self, mode: str = "r", buffering: int = -1) -> io.BufferedReader:  # type: ignore[override]
        """All that is read is of one version of the object."""
        if mode != "rb":
            raise ValueError(f"{self} cannot be opened with mode {mode}")
        size, tag, _ = self.version()

        def fetch(start: int, stop: int) -> Any:
            options: dict[str, Any] = {"if_match": tag} if tag else {}
            with explained(self, "read"):
                part = {"range": (start, stop)} if stop - start < size else {}
                return self.client.get(self.key, options=options | part).bytes()

        def fetch_runs(starts: Sequence[int], length: int) -> Any:
            with explained(self, "read"):
                lengths = [length] * len(starts)
                runs = self.client.get_ranges(self.key, starts=starts, lengths=lengths, coalesce=length)
            if self.version()[:2] != (size, tag):  # Such requests cannot name a version.
                raise RequestError(f"{self}: {CHANGED}")
            return runs

        if not self.is_in_bucket and size <= _MOST_WHOLE_BYTES:
            return io.BufferedReader(cast(io.RawIOBase, io.BytesIO(self.read_bytes())))
        return io.BufferedReader(RangeReader(size, fetch, fetch_runs))

    @contextmanager
    def create(self) -> Iterator[BinaryIO]:
        """A writer, whose object appears once it is closed without an error."""
        client = self.client
        from obstore import open_writer

        writer = open_writer(client, self.key, buffer_size=_PART_BYTES, max_concurrency=2)

        def send(data: bytes) -> None:
            with self._writing():
                writer.write(data)

        yield cast(BinaryIO, Writer(send))
        with self._writing():
            writer.close()

    def copy_from(self, source: Path) -> None:
        """The server copies an object of the same bucket itself."""
        if isinstance(source, Url):
            with explained(source, "copied"):
                self.client.copy(source.key, self.key)
        else:
            with self.create() as file:
                file.write(source.read_bytes())

    def swap(self, data: bytes, tag: str | None) -> bool:
        """Write only if the object has this `tag`, or for None if there is none. Returns whether it did."""
        client = self.client
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        with self._writing(), suppress(AlreadyExistsError, PreconditionError):
            return bool(client.put(self.key, data, mode="create" if tag is None else {"e_tag": tag}))
        return False

    def unlink(self, missing_ok: bool = False) -> None:
        with suppress(FileNotFoundError), explained(self, "removed"):
            self.client.delete(self.key)

    def mkdir(self, mode: int = 0o777, parents: bool = False, exist_ok: bool = False) -> None:
        pass

    def rmdir(self) -> None:
        pass

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with explained(self, "written"):
                yield
        except FileNotFoundError:
            raise RequestError(f"{self}: there is no bucket {self.parts[1]}. Create it first.") from None

    def _has_objects(self) -> bool:
        """Some servers go on listing a folder that has been emptied."""
        with suppress(FileNotFoundError), explained(self, "listed"):
            return self.is_in_bucket and any(self.client.list(self.key or None, chunk_size=1))
        return False

    def _in_bucket(self, key: str) -> Self:
        return type(self)(*self.parts[:2], key)


def _version(meta: dict[str, Any]) -> Version:
    tag = meta["e_tag"] or ""
    return Version(meta["size"], "" if tag.startswith("W/") else tag, meta["last_modified"].timestamp())
