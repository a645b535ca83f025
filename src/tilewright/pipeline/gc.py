"""Freeing what no result needs from the store."""

from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from tilewright.errors import TilewrightError
from tilewright.pipeline.kind import Kinds
from tilewright.pipeline.layout import SENT, STORE
from tilewright.pipeline.locks import take_store
from tilewright.store.bucket import store_at
from tilewright.store.sweep import digests_in, sweep
from tilewright.urls.url import Url, overlapped


@dataclass(frozen=True)
class Collected:
    """`busy` says that a run holds the store, so that nothing was looked at."""

    files: int
    bytes: int
    dry_run: bool
    busy: bool


def collect_garbage(results: Path, kinds: Kinds, dry_run: bool) -> Collected:
    """Keep the matrices and checkpoints of every job that has a folder, finished or not."""
    if not (results / STORE).is_dir():
        raise TilewrightError(f"{results}: has no store. Give the `results` folder of a run.")
    held = take_store(results)
    if held is None:
        return Collected(0, 0, dry_run, busy=True)
    with closing(held):
        needed: set[str] = set()
        for record in {record for kind in kinds for record in kind.store_records}:
            for path in results.glob(f"*/{record}"):
                with suppress(FileNotFoundError, IsADirectoryError):
                    needed |= digests_in(path.read_bytes())
        files, size = sweep(store_at(results / STORE), needed, dry_run)
        # A run sends again what its workers need.
        sent = (results / SENT).versions() if isinstance(results, Url) else {}
        if not dry_run:
            overlapped(Url.unlink, sent)
    return Collected(files + len(sent), size + sum(each.size for each in sent.values()), dry_run, busy=False)
