"""What the rules ask: what each waits for, whether it must run, its command and its resources."""

import math
import os
import re
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any, Protocol

from tilewright.pipeline.adapter.run import Run, plain_errors
from tilewright.pipeline.adapter.views import Views
from tilewright.pipeline.batches import choose_batches
from tilewright.pipeline.kind import Needs
from tilewright.pipeline.layout import (
    FIRST_STAGE,
    LOGS,
    RECEIPT_SUFFIX,
    REPORT_STAGE,
    artifact_names,
    receipt_name,
    step_name,
    subfolder_names,
)
from tilewright.pipeline.planner import Batching
from tilewright.pipeline.reporting import report_is_current
from tilewright.urls.url import Url, is_file

_MAX_THREADS = 64
_CLUSTER_THREADS = 8
_MARKER = re.compile(
    rf"{LOGS}/batch\.(?P<batch>\d+)\.done"
    rf"|(?P<job>[^/]+)/(?:(?P<stage>\w+)\.receipt\.json|{LOGS}/(?P<sharded>\w+)[-\w]*\.\d+\.done)"
)


class Wildcards(Protocol):
    """Each rule has some of these."""

    job: str
    stage: str
    later: str
    batch: str
    file: str


InputFunction = Callable[[Wildcards], list[str]]


class Wiring:
    """Where a method takes a `stage`, None means the wildcard of that name. `local` is Snakemake's.

    A remote worker knows only the jobs that were sent to the bucket, and leaves waiting to the run.
    """

    def __init__(self, run: Run, local: Callable[[str], str]) -> None:
        self._run, self._snakemake, self._planner = run, run.snakemake, run.planner
        self._local = local
        self._host_jobs: dict[str, dict[str, Hashable]] = {}
        self._prefix = self._snakemake.name_of(self._snakemake.results_prefix)
        if self._snakemake.is_main_process:
            self._snakemake.show(Views(self._planner, self._stages_of))
            if run.storage_prefix:
                self._snakemake.after_planning(self._start_in_bucket)

    @property
    def result_pattern(self) -> str:
        kinds = self._planner.workspace.kinds
        nested = (f"{re.escape(name)}/.+" for name in sorted(subfolder_names(kinds)))
        return "|".join([r"[a-z_]+\.receipt\.json", *map(re.escape, sorted(artifact_names(kinds))), *nested])

    def inputs(self, stage: str | None = None) -> InputFunction:
        def inputs(wildcards: Wildcards) -> list[str]:
            if self._run.is_remote_worker:
                return []
            job, name = self._planner.jobs.get(wildcards.job), stage or wildcards.stage
            if not job or name not in job.stages:
                return _impossible(wildcards.job, receipt_name(name))
            files, needs = self._awaited(job.name, name), job.needs(name)
            self._planner.requests.add((job.name, name, receipt_name(name)))
            if self._is_outdated(job.name, name):
                self._force(self._marker(job.name, name))
                self._force_shards(job.name, name)
            # The first stage's own step runs on the submitting host, so even one shard takes work off it.
            is_shared = needs.shards > 1 or (name == FIRST_STAGE and self._snakemake.is_on_cluster)
            return files + _shard_markers(job.name, name, needs.passes if is_shared else (), needs.shards)

        return inputs

    def shard_inputs(self, stage: str | None = None) -> InputFunction:
        def inputs(wildcards: Wildcards) -> list[str]:
            if self._run.is_remote_worker:
                return []
            job, name = self._planner.jobs.get(wildcards.job), stage or wildcards.stage
            if not job or name not in job.stages:
                return _impossible(wildcards.job, receipt_name(name))
            needs, later = job.needs(name), "" if stage else wildcards.later
            before = list(takewhile(lambda each: each != later, needs.passes))
            return self._awaited(job.name, name) + _shard_markers(job.name, name, before[-1:], needs.shards)

        return inputs

    def batch_inputs(self, wildcards: Wildcards) -> list[str]:
        if self._run.is_remote_worker:
            return []
        batches = self._batching.batches
        if int(wildcards.batch) >= len(batches):
            return _impossible(LOGS, f"batch.{wildcards.batch}.done")
        names = batches[int(wildcards.batch)]
        self._protect(names)
        if any(self._batch_must_run(name, self._planner.jobs[name].last_stage) for name in names):
            self._force(f"{LOGS}/batch.{wildcards.batch}.done")
        return [path for name in names for path in self._made_by_host(name)]

    def result_inputs(self, wildcards: Wildcards) -> list[str]:
        name, file, snakemake = wildcards.job, wildcards.file, self._snakemake
        job, path = self._planner.jobs.get(name), f"{self._prefix}{name}/{file}"
        place = self._planner.workspace.results / name / file
        is_receipt, is_batched = file.endswith(RECEIPT_SUFFIX), name in self._batch_of
        if not job or (is_receipt and not is_batched and not snakemake.is_deleting):
            return _impossible(name, file)
        if snakemake.is_deleting and (is_file(place) or os.path.lexists(path)):
            return [] if file in self._planner.workspace.own_files(name).names() else _impossible(name, file)
        stage = job.writer_of(file) or file.removesuffix(RECEIPT_SUFFIX)
        if stage not in job.stages:
            return _impossible(name, file)
        self._planner.requests.add((name, stage, file))
        if path in snakemake.forced_files:
            self._force(self._marker(name, stage))
        if is_batched and not (self._batch_must_run(name, stage) or self._made_by_host(name)):
            # Its batch may run for other jobs' sake, which is no reason to rerun this file's readers.
            is_plain_input = is_file(place) and not snakemake.is_target(path)
            return _impossible(name, file) if is_plain_input and not is_receipt else []
        return _in_results([self._marker(name, stage)])

    @plain_errors()
    def report_inputs(self, wildcards: Wildcards) -> list[str]:
        planner = self._planner
        self._protect(planner.jobs, with_report=True)
        planner.wants_report = True
        if self._snakemake.is_main_process and not report_is_current(planner.survey):
            self._force(receipt_name(REPORT_STAGE))
        files = [self._marker(name, job.last_stage) for name, job in planner.jobs.items()]
        # --delete-all-output removes only the files that the rules name.
        for name in planner.jobs if self._snakemake.is_deleting else ():
            files += [f"{name}/{file}" for file in planner.workspace.own_files(name).names()]
        return _in_results(dict.fromkeys(files))

    # The commands take `input`, which keeps their paths out of Snakemake's rerun triggers.
    def command(self, stage: str | None = None) -> Callable[[Wildcards, Any], str]:
        return lambda wildcards, input: self._command(stage or wildcards.stage, [wildcards.job])

    def batch_command(self, wildcards: Wildcards, input: Any) -> str:
        options = [f"--force={stage}" for stage in self._batching.forced]
        return self._command("batch", self._batching.batches[int(wildcards.batch)], options)

    def report_command(self, wildcards: Wildcards, input: Any) -> str:
        return self._command(REPORT_STAGE, self._planner.jobs)

    def threads(self, stage: str | None = None) -> Callable[[Wildcards], int]:
        return lambda wildcards: self._needs(wildcards, stage).threads or self.any_threads(wildcards)

    def any_threads(self, wildcards: Wildcards) -> int:
        snakemake = self._snakemake
        return _CLUSTER_THREADS if snakemake.is_on_cluster and not snakemake.limits_threads else _MAX_THREADS

    def megabytes(self, stage: str | None = None) -> Callable[[Wildcards], int]:
        return lambda wildcards: math.ceil(self._needs(wildcards, stage).memory_bytes / 2**20)

    def minutes(self, stage: str | None = None) -> Callable[[Wildcards, int], int]:
        return lambda wildcards, attempt: self._needs(wildcards, stage).minutes * attempt

    def _needs(self, wildcards: Wildcards, stage: str | None) -> Needs:
        return self._planner.jobs[wildcards.job].needs(stage or wildcards.stage)

    @plain_errors()
    def _command(self, step: str, jobs: Iterable[str], options: Iterable[str] = ()) -> str:
        if self._snakemake.is_module:
            options = [*options, "--warn"]
        if self._run.watch:
            options = [*options, "--quiet"]
        if self._run.is_remote_worker:
            self._planner.require_same_code(jobs)
        return self._planner.command(step, jobs, *options)

    def _start_in_bucket(self) -> None:
        if self._snakemake.runs_jobs and (outputs := self._snakemake.outputs_to_make):
            remote = (name for file in outputs if outputs[file] for name, _ in self._stages_of(file))
            self._run.start_in_bucket(sorted(set(remote)), self._batching)

    def _awaited(self, job: str, stage: str) -> list[str]:
        self._protect([job])
        markers = [self._marker(*awaited) for awaited in self._planner.awaited_by(job, stage)]
        return _in_results(markers) + self._made_by_host(job)

    def _marker(self, job: str, stage: str) -> str:
        """The receipt or marker that Snakemake must build to run this stage."""
        if job in self._batch_of:
            return f"{LOGS}/batch.{self._batch_of[job]}.done"
        return f"{job}/{receipt_name(stage)}"

    def _stages_of(self, file: str) -> list[tuple[str, str]]:
        """The jobs and stages for whose sake Snakemake builds this receipt or marker."""
        jobs, prefix = self._planner.jobs, self._prefix
        if (bucket := self._planner.workspace.bucket) and file.startswith(f"{bucket}/"):  # As in --summary.
            file = prefix + file.removeprefix(f"{bucket}/")
        if file == prefix + receipt_name(REPORT_STAGE):
            return [(name, job.last_stage) for name, job in jobs.items()]
        if not file.startswith(prefix) or not (match := _MARKER.fullmatch(file.removeprefix(prefix))):
            return []
        if match["batch"]:
            names = self._batching.batches[int(match["batch"])]
            return [(name, stage) for name in names for stage in jobs[name].stages]
        job, stage = jobs.get(match["job"]), match["stage"] or match["sharded"]
        return [(job.name, stage)] if job and stage in job.stages else []

    def _force(self, file: str) -> None:
        """Content decides what reruns. Snakemake's triggers miss an edited output, or an old timestamp."""
        self._snakemake.force(self._prefix + file)

    @plain_errors()
    def _force_shards(self, job: str, stage: str) -> None:
        """Or the step that ends the stage would do their work, alone."""
        for marker in self._planner.survey.outdated_shards(job, stage):
            self._force(f"{job}/{LOGS}/{marker.name}")

    @plain_errors()
    def _is_outdated(self, job: str, stage: str) -> bool:
        return self._snakemake.is_main_process and stage not in self._planner.survey.receipts(job)

    @plain_errors()
    def _protect(self, jobs: Iterable[str], with_report: bool = False) -> None:
        snakemake = self._snakemake
        if snakemake.is_main_process:
            # Outside a module, the hooks write the report even if no target asks for it.
            self._planner.protect(jobs, with_report or not snakemake.is_module, snakemake.runs_jobs)

    @cached_property
    def _batching(self) -> Batching:
        """A job on a cluster plans again, with other options and files, so it follows the run's choice."""
        inherited = None if self._snakemake.is_main_process else self._planner.inherited_batching()
        return inherited or self._planner.bequeath(self._choose_batching())

    @cached_property
    def _batch_of(self) -> dict[str, int]:
        return {name: number for number, names in enumerate(self._batching.batches) for name in names}

    def _choose_batching(self) -> Batching:
        """Options that single out a stage or a file need the rules of single jobs."""
        snakemake = self._snakemake
        ours = (file for file in snakemake.forced_files if file.startswith(self._prefix))
        named = {Path(file).parent.name for file in ours}

        def group_of(job: str) -> Hashable:
            if snakemake.stops_early or job in named:
                return job
            # A batch waits for all that its jobs wait for. With mixed jobs, that could close a cycle.
            return frozenset(self._host_jobs_of(job).values())

        stages = sorted({stage.name for kind in self._planner.workspace.kinds for stage in kind.chain})
        forced = stages if snakemake.is_forced_rule("batch") else [*filter(snakemake.is_forced_rule, stages)]
        return Batching(choose_batches(self._planner.graph, group_of), forced)

    def _batch_must_run(self, job: str, stage: str) -> bool:
        is_forced = not self._planner.jobs[job].stages.keys().isdisjoint(self._batching.forced)
        return is_forced or self._is_outdated(job, stage)

    def _made_by_host(self, job: str) -> list[str]:
        # The module's prefix stays off these.
        return [self._snakemake.stored_file(name) or self._local(name) for name in self._host_jobs_of(job)]

    @plain_errors()
    def _host_jobs_of(self, job: str) -> dict[str, Hashable]:
        """The host's jobs that make this job's inputs, or their folders, by the name of each."""
        if self._snakemake.is_module and job not in self._host_jobs:
            found = self._host_jobs[job] = {}
            for key, path in self._planner.jobs[job].paths.items():
                made = (
                    (name, maker)
                    for place in (path, *path.parents)
                    for name in self._spellings(place)
                    if (maker := self._snakemake.job_that_writes(name, folders_only=place != path))
                )
                if first := next(made, None):
                    found.update([first])
                else:
                    self._planner.require_input(job, key)
        return self._host_jobs.get(job, {})

    def _spellings(self, path: Path) -> Iterable[str]:
        """What a host's rule may call a file."""
        if not isinstance(path, Url):
            return str(path), os.path.relpath(path), os.path.abspath(path)  # noqa: PTH100
        prefix = self._run.storage_prefix
        is_stored = prefix and path.is_relative_to(prefix)
        return [self._snakemake.name_of(str(path.relative_to(prefix)))] if prefix and is_stored else []


def _in_results(files: Iterable[str]) -> list[str]:
    return [f"results/{file}" for file in files]


def _shard_markers(job: str, stage: str, passes: Iterable[str], shards: int) -> list[str]:
    steps = (step_name(stage, shard, later) for later in passes for shard in range(shards))
    return _in_results(f"{job}/{LOGS}/{step}.done" for step in steps)


def _impossible(job: str, file: str) -> list[str]:
    """An input that cannot exist. The rule steps aside for another, or for a file that is there already."""
    return [f"results/{job}/no job writes {file}"]
