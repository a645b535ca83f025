"""Freeing what no result needs from the store."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright.errors import TilewrightError
from tilewright.gemm.checkpoints import sweep_checkpoints
from tilewright.pipeline.layout import PLANNED_CHECKPOINTS, STORE
from tilewright.pipeline.locks import take_store
from tilewright.store.tensors import Store


@dataclass(frozen=True)
class Collected:
    """`busy` says that a run holds the store, so that nothing was looked at."""

    files: int
    bytes: int
    dry_run: bool
    busy: bool


def collect_garbage(results: Path, dry_run: bool) -> Collected:
    """Keep the matrices and checkpoints of every job that has a folder, finished or not."""
    if not (results / STORE).is_dir():
        raise TilewrightError(f"{results}: has no store. Give the `results` folder of a run.")
    held = take_store(results)
    if held is None:
        return Collected(0, 0, dry_run, busy=True)
    with held:
        roots: set[str] = set()
        checkpoints: set[str] = set()
        for path in results.glob("*/manifest.json"):
            inputs = _read(path).get("inputs", {})
            gemm = _read(path.with_name("gemm.json"))
            roots.update(entry["digest"] for entry in inputs.values() if "shape" in entry)
            roots.update([gemm["output_root"]] if gemm else [])
            for record in (gemm, _read(path.parent / PLANNED_CHECKPOINTS)):
                checkpoints.update(record.get("checkpoints", ()))
        store = Store(results / STORE)
        freed = [store.sweep(roots, dry_run), sweep_checkpoints(store, checkpoints, dry_run)]
    return Collected(sum(files for files, _ in freed), sum(size for _, size in freed), dry_run, busy=False)


def _read(path: Path) -> Any:
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    return {}
