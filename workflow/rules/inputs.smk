# What each rule waits for, and which rules must run.
import os
from functools import cache

from tilewright.pipeline.batches import choose_batches
from tilewright.pipeline.layout import RECEIPT_SUFFIX, receipt_name
from tilewright.pipeline.planner import Batching
from tilewright.pipeline.reporting import report_is_current

IS_DELETING = any(argument.startswith("--delete-a") for argument in sys.argv)


def stops_early():
    return bool(workflow.dag_settings.until or workflow.dag_settings.omit_from)


def force(file):
    """Content decides what reruns. Snakemake's own triggers miss an edited output, or an old timestamp."""
    workflow.dag.forcefiles.add(RESULTS_PREFIX + file)


def is_outdated(job, stage):
    with plain_errors():
        return workflow.is_main_process and stage not in planner.survey.receipts(job)


def in_results(files):
    return [f"results/{file}" for file in files]


def refusal(job, file):
    """An input that cannot exist. The rule steps aside for another, or for a file that is there already."""
    return [f"results/{job}/no job writes {file}"]


@cache
def host_job_for(name, folders_only):
    for maker in workflow.rules:
        for output in maker.output:
            if (output.is_directory or not folders_only) and (match := output.match(name)):
                return maker.name, *sorted(match.groupdict().items())
    return None


@cache
def host_jobs(job):
    """The importing workflow's jobs that make this job's inputs, or their folders, by the name of each."""
    found = {}
    for key, path in planner.jobs[job].paths.items() if IS_MODULE else ():
        made = (
            (name, maker)
            for place in (path, *path.parents)
            for name in (str(place), os.path.relpath(place), os.path.abspath(place))
            if (maker := host_job_for(name, folders_only=place != path))
        )
        if first := next(made, None):
            found.update([first])
        elif absence := planner.absence_of(job, key):
            sys.exit(f"Error: {absence}")
    return found


def made_by_host(job):
    return [local(name) for name in host_jobs(job)]  # `local` keeps the module's prefix off it.


def awaited(stage=None, forced=False):
    def inputs(wildcards):
        job, name = planner.jobs.get(wildcards.job), stage or wildcards.stage
        if not job or name not in job.stages:
            return refusal(wildcards.job, receipt_name(name))
        if forced and is_outdated(job.name, name):
            force(planner.proof_of(job.name, name))
        return in_results(planner.awaited_by(job.name, name)) + made_by_host(job.name)

    return inputs


def awaited_and_forced(stage=None):
    return awaited(stage, forced=True)


def shards_of(stage):
    def shards(wildcards):
        job = planner.jobs.get(wildcards.job)
        count = job.needs(stage).shards if job and stage in job.stages else 1
        return in_results(f"{wildcards.job}/logs/{stage}.{shard}.done" for shard in range(count) if count > 1)

    return shards


def choose_batching():
    """Options that single out a stage or a file need the rules of single jobs."""
    named = {Path(file).parent.name for file in workflow.dag.forcefiles if file.startswith(RESULTS_PREFIX)}

    def group_of(job):
        # A batch waits for all that its jobs wait for. With mixed jobs, that could close a cycle.
        return job if stops_early() or job in named else frozenset(host_jobs(job).values())

    def is_forced(name):
        return rules.has(name) and getattr(rules, name).rule in workflow.dag.forcerules

    stages = sorted({stage.name for kind in KINDS for stage in kind.chain})
    forced = [stage for stage in stages if is_forced(stage) or is_forced("batch")]
    return Batching(choose_batches(planner.graph, group_of), forced)


def batch_must_run(job, stage):
    return is_outdated(job, stage) or not planner.jobs[job].stages.keys().isdisjoint(planner.batching.forced)


def batch_inputs(wildcards):
    batches = planner.batching.batches
    if int(wildcards.batch) >= len(batches):
        return refusal("logs", f"batch.{wildcards.batch}.done")
    jobs = [planner.jobs[name] for name in batches[int(wildcards.batch)]]
    if any(batch_must_run(job.name, job.last_stage) for job in jobs):
        force(planner.proof_of(jobs[0].name, jobs[0].last_stage))
    return [path for job in jobs for path in made_by_host(job.name)]


def proof_of_result(wildcards):
    name, file = wildcards.job, wildcards.file
    job, path = planner.jobs.get(name), f"{RESULTS_PREFIX}{name}/{file}"
    if not job or (file.endswith(RECEIPT_SUFFIX) and name not in planner.batch_of and not IS_DELETING):
        return refusal(name, file)
    stage = job.writer_of(file) or file.removesuffix(RECEIPT_SUFFIX)
    if IS_DELETING and os.path.lexists(path):
        return [] if file in planner.own_files(name) else refusal(name, file)
    if stage not in job.stages:
        return refusal(name, file)
    planner.requests.add((name, stage, file))
    if path in workflow.dag.forcefiles:
        force(planner.proof_of(name, stage))
    if name in planner.batch_of and not (batch_must_run(name, stage) or host_jobs(name)):
        # Its batch may run for other jobs' sake, which is no reason to rerun the rules that read this file.
        is_plain_input = os.path.exists(path) and path not in workflow.dag.targetfiles
        return refusal(name, file) if is_plain_input and not file.endswith(RECEIPT_SUFFIX) else []
    return in_results([planner.proof_of(name, stage)])


def all_jobs(wildcards):
    with plain_errors():
        if workflow.is_main_process and not report_is_current(planner.survey):
            force(receipt_name("report"))
        # --delete-all-output removes only the files that the rules name.
        doomed = [f"{job}/{file}" for job in planner.jobs if IS_DELETING for file in planner.own_files(job)]
        return in_results(dict.fromkeys([*planner.last_proofs(), *doomed]))
