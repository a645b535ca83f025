"""Running one step with its log, metrics and receipt."""

import os
import re
import resource
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tilewright.errors import TilewrightError, VerificationError, describe_os_error
from tilewright.files import write_bytes
from tilewright.pipeline.copies import with_original_names
from tilewright.pipeline.kind import load_function
from tilewright.pipeline.locks import exit_if_disowned, share_store
from tilewright.pipeline.ownership import STARTED
from tilewright.pipeline.receipts import json_bytes
from tilewright.pipeline.step import JobStep, Step
from tilewright.pipeline.tasks import Task
from tilewright.pipeline.workspace import Workspace
from tilewright.schemas import validate


def run_stage(
    workspace: Workspace,
    task: Task,
    stage: str,
    threads: int,
    shard: int | None = None,
    interactive: bool = False,
    quiet: bool = False,
    later: str = "",
    **options: Any,
) -> JobStep[Any]:
    """`options` go to the stage's own function."""
    step: JobStep[Any] = JobStep(
        workspace=workspace,
        folder=workspace.results / task.job.name,
        stage=stage,
        schemas=task.job.stages[stage].artifacts,
        threads=threads,
        shard=shard,
        later=later,
        interactive=interactive,
        quiet=quiet,
        task=task,
        metrics={"settings": task.job.setting_digests(stage)},
    )

    def work() -> None:
        if shard is not None:
            step.metrics["shards"] = step.shards
        # The number of shards may follow an input that has been made anew since the run was planned.
        if shard is None or shard < step.shards:
            load_function(task.job.stages[stage].step)(step, **options)

    try:
        run_step(step, work)
    except TilewrightError:
        for reader in task.readers[stage]:
            with suppress(OSError):
                workspace.own_files(reader).clear()
        raise
    return step


def run_step(step: Step, work: Callable[[], object]) -> None:
    started = time.monotonic()
    error = None
    try:
        with share_store(step.workspace.results):
            step.log_path("log").parent.mkdir(parents=True, exist_ok=True)
            step.begin()
            step.log(f"{step.label}: {STARTED} {step.key}")
            work()
            if step.shard is None:
                step.write_receipt()
            elif not (marker := step.log_path("done")).exists():
                write_bytes(marker, b"")
            step.log(f"{step.label}: " + (f"skipped. {step.skipped}" if step.skipped else "done"))
    except TilewrightError as failure:
        error = failure
        error.args = (with_original_names(str(error), step.workspace.results),)
    except OSError as failure:
        error = TilewrightError(describe_os_error(failure, step.folder))
    except MemoryError:
        error = TilewrightError("The machine ran out of memory. Lower `memory`, or run fewer jobs at once.")
    except Exception as failure:
        step.log(traceback.format_exc())
        error = TilewrightError(
            f"A fault in Tilewright ({failure!r}). Please report it with {step.log_path('log')}."
        )
    _write_metrics(step, time.monotonic() - started, error)
    if error is not None:
        step.log(f"{step.label}: failed. {error}")
        raise error


def _write_metrics(step: Step, seconds: float, error: TilewrightError | None) -> None:
    metrics: dict[str, Any] = {
        "format": "tilewright.metrics/1",
        "key": step.key,
        "error": error and str(error),
        "seconds": round(seconds, 3),
        "peak_rss_bytes": _peak_rss_bytes(),
        "host": os.uname().nodename,
        "threads": step.threads,
        **step.metrics,
    }
    if isinstance(error, VerificationError):
        metrics["evidence"] = step.wrote
    validate("metrics", metrics, "metrics")
    exit_if_disowned(step.workspace.claims)
    with suppress(OSError):  # On a full disk, the step's own error matters more.
        write_bytes(step.log_path("metrics.json"), json_bytes(metrics))


def _peak_rss_bytes() -> int:
    # Linux's getrusage starts from the peak of the process that forked this one.
    with suppress(OSError):
        if peak := re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text()):
            return int(peak[1]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
