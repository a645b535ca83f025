"""What the planner hands to a step: a job, and all of its stages' keys that inputs do not decide."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tilewright.formats.compression import COMPRESSED_SUFFIXES
from tilewright.pipeline.digests import digest_value
from tilewright.pipeline.inputs import Inputs
from tilewright.pipeline.jobs import Edge, Job
from tilewright.pipeline.kind import Kinds
from tilewright.urls.url import as_path


@dataclass(frozen=True)
class Task:
    """`recipes` has a digest of each stage's settings and code.

    `readers` has, for each stage, the jobs that cannot run without it, however indirectly.
    """

    job: Job[Any]
    recipes: dict[str, str]
    readers: dict[str, list[str]]

    def keys(self, inputs: Inputs) -> dict[str, str]:
        """Each key names every part that it covers, so exchanging two inputs or two values changes it."""
        keys = {}
        # A suffix can decide how bytes are read. The rest of a file's name never does.
        suffixes = {name: _suffixes(path) for name, path in self.job.paths.items()}
        key = digest_value(vars(inputs) | {"suffixes": suffixes})
        for stage, recipe in self.recipes.items():
            key = keys[stage] = digest_value({"after": key, "recipe": recipe})
        return keys


def _suffixes(path: Path) -> list[str]:
    suffixes = [suffix.lower() for suffix in (Path(path.stem).suffix, path.suffix)]
    return suffixes if suffixes[1] in COMPRESSED_SUFFIXES else suffixes[1:]


def tasks_bytes(tasks: list[Task]) -> bytes:
    entries = [
        {
            "name": task.job.name,
            "kind": task.job.settings.name,
            "config": task.job.config,
            "paths": {key: str(path) for key, path in task.job.paths.items()},
            "edges": {key: asdict(edge) for key, edge in task.job.edges.items()},
            "sweep": task.job.sweep,
            "swept": task.job.swept,
            "recipes": task.recipes,
            "readers": task.readers,
        }
        for task in tasks
    ]
    return json.dumps(entries).encode()


def read_tasks(path: Path, kinds: Kinds) -> list[Task]:
    by_name = {kind.name: kind for kind in kinds}
    tasks = []
    for entry in json.loads(path.read_bytes()):
        job = Job(
            entry["name"],
            by_name[entry["kind"]].parse(entry["config"]),
            entry["config"],
            {key: as_path(text) for key, text in entry["paths"].items()},
            {key: Edge(**edge | {"files": tuple(edge["files"])}) for key, edge in entry["edges"].items()},
            entry["sweep"],
            entry["swept"],
        )
        tasks.append(Task(job, entry["recipes"], entry["readers"]))
    return tasks
