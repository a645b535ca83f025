# What each rule waits for, and which rules must run.
import os
from functools import cache

from tilewright.pipeline.layout import RECEIPT_SUFFIX, receipt_name
from tilewright.pipeline.reporting import report_is_current


def force(file):
    """Content decides what reruns. Snakemake's own triggers miss an edited output, or an old timestamp."""
    workflow.dag.forcefiles.add(f"{RESULTS}/{file}")


def is_outdated(job, stage):
    with plain_errors():
        return workflow.is_main_process and stage not in planner.survey.receipts(job)


def in_results(files):
    return [f"results/{file}" for file in files]


@cache
def made_by_host(job):
    """The job's inputs that a rule of the importing workflow makes. Any other must exist."""
    made = []
    for key, path in planner.jobs[job].paths.items() if IS_MODULE else ():
        spellings = (str(path), os.path.relpath(path), os.path.abspath(path))
        if name := next(
            (name for name in spellings if any(rule.is_producer(name) for rule in workflow.rules)), None
        ):
            made.append(local(name))  # Keeps the module's prefix off it.
        elif absence := planner.absence_of(job, key):
            sys.exit(f"Error: {absence}")
    return made


def awaited(stage):
    return lambda wildcards: in_results(planner.awaited_by(wildcards.job, stage)) + made_by_host(
        wildcards.job
    )


def awaited_and_forced(stage=None):
    def inputs(wildcards):
        name = stage or wildcards.stage
        if is_outdated(wildcards.job, name):
            force(planner.proof_of(wildcards.job, name))
        return awaited(name)(wildcards)

    return inputs


def shards_of(stage):
    def shards(wildcards):
        count = planner.jobs[wildcards.job].needs(stage).shards
        return in_results(f"{wildcards.job}/logs/{stage}.{shard}.done" for shard in range(count) if count > 1)

    return shards


def forced_stages():
    """Those that --forcerun or --forceall names. In a module, rules have other names, and only the second works."""
    stages = {stage.name for kind in KINDS for stage in kind.chain}
    return sorted(stages if workflow.dag_settings.forceall else stages & {*workflow.dag_settings.forcerun})


def batch_inputs(wildcards):
    jobs = planner.batches[int(wildcards.batch)]
    for job in jobs:
        last = planner.jobs[job].last_stage
        if is_outdated(job, last) or planner.jobs[job].stages.keys() & forced_stages():
            force(planner.proof_of(job, last))
            break
    return [path for job in jobs for path in made_by_host(job)]


def proof_of_result(wildcards):
    job = planner.jobs.get(wildcards.owner)
    stage = job and (job.writer_of(wildcards.file) or wildcards.file.removesuffix(RECEIPT_SUFFIX))
    if not job or stage not in job.stages:
        if job and is_deleting():
            return []
        # No rule makes this, so a file that is there counts as the user's own.
        return f"results/{wildcards.owner}/no job writes {wildcards.file}"
    proof = f"results/{planner.proof_of(job.name, stage)}"
    # A batch also runs for the sake of its other jobs.
    untouched = job.name in planner.batch_of and not (is_outdated(job.name, stage) or made_by_host(job.name))
    return ancient(proof) if untouched else proof


def all_jobs(wildcards):
    with plain_errors():
        if workflow.is_main_process and not report_is_current(planner.survey):
            force(receipt_name("report"))
    return in_results(planner.last_proofs())


def is_deleting():
    return any(argument.startswith("--delete-a") for argument in sys.argv)


def results_to_delete(wildcards):
    """--delete-all-output removes only the files that the rules name."""
    return in_results(planner.existing_results()) if is_deleting() else []
