"""What planning hands to a step: a job, its inputs' digests and its stages' keys."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright.pipeline.code import code_digest
from tilewright.pipeline.digests import Digests, digest_value
from tilewright.pipeline.jobs import Job

REPORT_MODULE = "tilewright.pipeline.steps.report"


@dataclass(frozen=True)
class Task:
    job: Job
    input_digests: dict[str, str]
    keys: dict[str, str]


def make_task(job: Job, digests: Digests) -> Task:
    """Each key names every part that it covers, so exchanging two inputs or two values changes it."""
    inputs = {
        key: digests.of_input(Path(source["path"])) for key, source in job.inputs.items() if "path" in source
    }
    keys = {}
    key = digest_value(inputs)
    for stage in job.stages:
        parts = {
            "after": key,
            "settings": job.settings_for(stage),
            "code": code_digest(job.step_module(stage)),
        }
        key = keys[stage] = digest_value(parts)
    return Task(job, inputs, keys)


def report_key(tasks: list[Task]) -> str:
    jobs = [[task.job.name, task.job.sweep, task.job.swept, task.keys] for task in tasks]
    return digest_value({"jobs": jobs, "code": code_digest(REPORT_MODULE)})


def read_tasks(path: Path) -> list[Task]:
    entries: list[dict[str, Any]] = json.loads(path.read_bytes())
    return [Task(Job(**entry["job"]), entry["input_digests"], entry["keys"]) for entry in entries]
