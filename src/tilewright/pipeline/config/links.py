"""Finding a job's inputs in its config, and telling a user's files from other jobs' results."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from difflib import get_close_matches
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from tilewright.formats.matrices.source import is_zarr_folder
from tilewright.pipeline.jobs import Edge, Job
from tilewright.pipeline.kind import Kind, Kinds, Mistake
from tilewright.pipeline.layout import (
    LOGS,
    RECEIPT_SUFFIX,
    REPORT_FILES,
    STORE,
    artifact_names,
    subfolder_names,
)
from tilewright.urls.url import Url, is_file, is_folder, real_path

# Snakemake follows a chain by recursion.
MAX_CHAIN_JOBS = 500


class LinkError(Exception):
    """An input cannot be what the config says."""


def sources_in(config: dict[str, Any], kind: type[Kind], field: str) -> dict[str, str]:
    """The `path` or the `job` of each input that has one, by dotted key. A bare string is a path.

    The items of a list have their positions as their last keys.
    """
    found = {}
    for key in kind.input_keys:
        value: Any = config
        for part in key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        items = (
            {f"{key}.{at}": item for at, item in enumerate(value)}
            if isinstance(value, list)
            else {key: value}
        )
        for name, item in items.items():
            source = item.get(field) if isinstance(item, dict) else item if field == "path" else None
            if isinstance(source, str) and source and "\0" not in source:
                found[name] = source
    return found


def absence_of(path: Path, wants_folder: bool = False) -> str | None:
    """Why there is nothing to read at a path."""
    hint = (
        "Check the URL" if isinstance(path, Url) else f"Paths start from the working directory, {Path.cwd()}"
    )
    if wants_folder:
        return None if is_folder(path) else f"there is no folder {path}. {hint}."
    if is_folder(path):
        if is_zarr_folder(path):
            return None
        return f"{path} is a folder, and not a zarr array. Give the path of a file."
    return None if is_file(path) else f"there is no file {path}. {hint}."


class Linker:
    def __init__(self, jobs: dict[str, Job[Any]], kinds: Kinds, results: Path) -> None:
        self._jobs = jobs
        self._results = real_path(results)
        self._artifacts, self._subfolders = artifact_names(kinds), subfolder_names(kinds)
        # A job's folder may be a link to another disk.
        self._folders = {real_path(results / name): name for name in jobs}

    def link(self, job: Job[Any], mistakes: list[Mistake]) -> Job[Any]:
        """The job with an edge in place of each input that another job writes."""
        edges: dict[str, Edge] = {}

        def add(key: str, find: Callable[[Any], Edge | None], source: object) -> None:
            try:
                if edge := find(source):
                    if edge.job == job.name:
                        raise LinkError(
                            f"{job.paths.get(key, source)} is this job's own result, which running it would "
                            "replace. Move the file out of the job's folder, or rename the job."
                        )
                    edges[key] = edge
            except LinkError as error:
                mistakes.append((tuple(key.split(".")), str(error)))

        for key, name in sources_in(job.config, type(job.settings), "job").items():
            add(key, self._edge_to_job, name)
        for key, path in job.paths.items():
            add(key, self._check_folder if key in job.settings.folder_keys else self._edge_to_file, path)
        paths = {key: path for key, path in job.paths.items() if key not in edges}
        return replace(job, paths=paths, edges=edges) if edges else job

    def is_in_a_jobs_folder(self, path: Path) -> bool:
        return any(map(self._as_result, _aliases(path)))

    def _check_folder(self, path: Path) -> None:
        folder = real_path(path)
        if (
            self._results.is_relative_to(folder)
            or self._is_managed(folder)
            or folder in self._folders
            or self._as_result(folder)
        ):
            raise LinkError(f"{path} holds files that a run replaces. Give a folder of its own.")

    def _edge_to_job(self, name: str) -> Edge:
        if name not in self._jobs:
            expanded = [other for other, job in self._jobs.items() if job.sweep == name]
            close = expanded or get_close_matches(name, self._jobs, n=1)
            raise LinkError(
                f"there is no job {name}. " + (f"Did you mean `{close[0]}`?" if close else "Add it.")
            )
        job = self._jobs[name]
        files = job.settings.matrix_results
        if not files:
            raise LinkError(f"job {name} is a {job.settings.name} job, which gives no matrix. Name another.")
        if (stage := job.writer_of(files[0])) is None:
            raise LinkError(f"job {name} stops at {job.last_stage}, before its result. Change its `until`.")
        return Edge(name, stage, files)

    def _edge_to_file(self, path: Path) -> Edge | None:
        for file in _aliases(path):
            if result := self._as_result(file):
                name, written = result
                if (stage := self._jobs[name].writer_of(written)) is None:
                    raise LinkError(
                        f"job {name} does not write {path}, and running it may remove that file. "
                        "Name one of its results, or move the file out of its folder."
                    )
                return Edge(name, stage, (written,))
            if self._is_managed(file):
                raise LinkError(f"{path} is among the files that a run replaces. Move it out of there.")
        return None

    def _as_result(self, file: Path) -> tuple[str, str] | None:
        """The job in whose folder a file lies and its name there, if that is a name of ours."""
        if file.parent in self._folders and (
            file.name in self._artifacts or file.name.endswith(RECEIPT_SUFFIX)
        ):
            return self._folders[file.parent], file.name
        for place in (file, *file.parents):
            if place.name in self._subfolders and place.parent in self._folders:
                return self._folders[place.parent], str(file.relative_to(place.parent))
        return None

    def _is_managed(self, file: Path) -> bool:
        if file.parent.name == LOGS and (
            file.parent.parent in self._folders or file.parent.parent == self._results
        ):
            return True
        return file.is_relative_to(self._results / STORE) or (
            file.parent == self._results and file.name in REPORT_FILES
        )


def _aliases(path: Path) -> list[Path]:
    """Where a path's own folder entry is, and where it leads."""
    return [real_path(path.parent) / path.name, real_path(path)]


def end_of_overlong_chain(jobs: dict[str, Job[Any]]) -> str | None:
    """The jobs must form no cycle."""
    reads = {name: [edge.job for edge in job.edges.values()] for name, job in jobs.items() if job.edges}
    lengths: dict[str, int] = {}
    for name in TopologicalSorter(reads).static_order():
        lengths[name] = 1 + max((lengths[other] for other in reads.get(name, ())), default=0)
        if lengths[name] > MAX_CHAIN_JOBS:
            return name
    return None


def cycles_among(jobs: dict[str, Job[Any]]) -> Iterator[list[str]]:
    """Each is a list of names in which every job reads the next, and which ends where it starts."""
    reads = {name: {edge.job for edge in job.edges.values()} for name, job in jobs.items() if job.edges}
    while True:
        try:
            TopologicalSorter({name: sorted(others) for name, others in reads.items()}).prepare()
        except CycleError as error:
            cycle: list[str] = error.args[1][::-1]
            yield cycle
            del reads[cycle[0]]
        else:
            return
