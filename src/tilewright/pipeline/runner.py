"""Running one step with its log, metrics and receipt. Rules call `python -m tilewright.pipeline.runner`."""

import argparse
import os
import re
import resource
import sys
import time
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from tilewright.errors import TilewrightError, describe_os_error
from tilewright.files import write_bytes
from tilewright.formats.text import printable
from tilewright.pipeline.locks import exit_if_disowned, share_store, watch_for_later_runs
from tilewright.pipeline.receipts import json_bytes
from tilewright.pipeline.step import JobStep, Step, Workspace
from tilewright.pipeline.tasks import REPORT_MODULE, Task, read_tasks, report_key
from tilewright.schemas import validate


def run_stage(
    workspace: Workspace,
    task: Task,
    stage: str,
    threads: int,
    shard: int | None = None,
    interactive: bool = False,
) -> JobStep:
    step = JobStep(
        workspace=workspace,
        folder=workspace.results / task.job.name,
        stage=stage,
        key=task.keys[stage],
        threads=threads,
        shard=shard,
        interactive=interactive,
        inputs=task.input_digests,
        task=task,
    )
    _run(step, task.job.step_module(stage))
    return step


def run_report(workspace: Workspace, tasks: list[Task]) -> None:
    step = Step(workspace=workspace, folder=workspace.results, stage="report", key=report_key(tasks))
    _run(step, REPORT_MODULE, tasks)


def _run(step: Step, module: str, *arguments: object) -> None:
    started = time.monotonic()
    error = None
    try:
        with share_store(step.workspace.results):
            step.log_path("log").parent.mkdir(parents=True, exist_ok=True)
            step.log(f"{step.label}: started with key {step.key}")
            step.begin()
            import_module(module).run(step, *arguments)
            if step.shard is None:
                step.write_receipt()
            step.log(f"{step.label}: " + (f"skipped. {step.skipped}" if step.skipped else "done"))
    except TilewrightError as failure:
        error = failure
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
    metrics = {
        "format": "tilewright.metrics/1",
        "key": step.key,
        "error": error and str(error),
        "seconds": round(seconds, 3),
        "peak_rss_bytes": _peak_rss_bytes(),
        "host": os.uname().nodename,
        "threads": step.threads,
        **step.metrics,
    }
    validate("metrics", metrics, "metrics")
    exit_if_disowned(step.workspace.state)
    with suppress(OSError):  # On a full disk, the step's own error matters more.
        write_bytes(step.log_path("metrics.json"), json_bytes(metrics))


def _peak_rss_bytes() -> int:
    # Linux's getrusage starts from the peak of the process that forked this one.
    with suppress(OSError):
        if peak := re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text()):
            return int(peak[1]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> int:
    parser = argparse.ArgumentParser(description="Run one step of the workflow.")
    parser.add_argument("stage")
    parser.add_argument("results", type=Path)
    parser.add_argument("task_file", type=Path, help="as planning wrote it, in <state>/tasks/")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--shard", type=int)
    options = parser.parse_args()
    workspace = Workspace(options.results, options.task_file.parents[1])
    watch_for_later_runs(workspace.state)
    tasks = read_tasks(options.task_file)
    try:
        if options.stage == "report":
            run_report(workspace, tasks)
        else:
            run_stage(workspace, tasks[0], options.stage, options.threads, options.shard)
    except TilewrightError as error:
        subject = (
            "the report" if options.stage == "report" else f"job {tasks[0].job.name}, stage {options.stage}"
        )
        print(f"Error in {subject}: {printable(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
