# What each rule runs, and what it asks a scheduler for.
import math

MAX_THREADS = 64
CLUSTER_THREADS = 8


# These take `input`, which keeps their paths out of Snakemake's rerun triggers.
def step(stage=None):
    return lambda wildcards, input: command(stage or wildcards.stage, [wildcards.job])


def batch_step(wildcards, input):
    options = (f"--force={stage}" for stage in planner.batching.forced)
    return command("batch", planner.batching.batches[int(wildcards.batch)], *options)


def report_step(wildcards, input):
    return command("report", planner.jobs)


def command(step, jobs, *options):
    with plain_errors():
        return planner.command(step, jobs, *options, *["--warn"] * IS_MODULE, *["--quiet"] * bool(WATCH))


def any_threads(wildcards):
    on_cluster = workflow.remote_exec or not workflow.local_exec
    return CLUSTER_THREADS if on_cluster and workflow.resource_settings.max_threads is None else MAX_THREADS


def needs(wildcards, stage):
    return planner.jobs[wildcards.job].needs(stage or wildcards.stage)


def threads_for(stage=None):
    return lambda wildcards: needs(wildcards, stage).threads or any_threads(wildcards)


def megabytes_for(stage=None):
    return lambda wildcards: math.ceil(needs(wildcards, stage).memory_bytes / 2**20)


def batch_megabytes(wildcards, threads):
    return 1536 + 512 * threads


def minutes_for(stage=None):
    return lambda wildcards, attempt: needs(wildcards, stage).minutes * attempt


def growing_minutes(wildcards, attempt):
    return 60 * attempt
