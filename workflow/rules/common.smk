import math
import os
import re
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from tilewright.errors import TilewrightError, describe_os_error
from tilewright.formats.text import printable
from tilewright.kinds.table import KINDS
from tilewright.pipeline.config.files import with_decimal_numbers
from tilewright.pipeline.config.load import load_jobs, parse_jobs
from tilewright.pipeline.layout import RECEIPT_SUFFIX, artifact_names, receipt_name
from tilewright.pipeline.planner import Planner, workspace_for
from tilewright.pipeline.reporting import report_is_current

IS_MODULE = not workflow.modifier.is_main_snakefile()
# Where the rules' paths really are, when this workflow is a module with a prefix.
RESULTS = Path(workflow.modifier.path_modifier.replace_prefix("results/"))
MAX_THREADS = 64
CLUSTER_THREADS = 8


@contextmanager
def plain_errors():
    try:
        yield
    except TilewrightError as error:
        sys.exit(f"Error: {printable(str(error))}")
    except OSError as error:
        sys.exit(f"Error: {describe_os_error(error, Path.cwd())}")


def configured_jobs():
    if not IS_MODULE:
        return load_jobs(config, KINDS, map(Path, workflow.overwrite_configfiles or []))
    # A module may be handed the whole config of the workflow that imports it, whose rules are not all known yet.
    if "jobs" not in config:
        return load_jobs({}, KINDS, results=RESULTS)
    jobs = with_decimal_numbers(config["jobs"], map(Path, workflow.configfiles))
    return parse_jobs({"jobs": jobs}, KINDS, RESULTS, may_appear=lambda path: True)


with plain_errors():
    planner = Planner(configured_jobs(), workspace_for(RESULTS, KINDS))


def any_of(names):
    return "|".join(map(re.escape, sorted(names))) or "(?!)"


def job_pattern(batched):
    """Matches the jobs that run in batches, or the others. It lists whichever are fewer."""
    wanted = {name for name in planner.jobs if (name in planner.batch_of) == batched}
    others = planner.jobs.keys() - wanted
    return any_of(wanted) if len(wanted) <= len(others) else f"(?!(?:{any_of(others | {'logs'})})/)[^/]+"


wildcard_constraints:
    job=job_pattern(batched=False),
    shard=r"\d+",
    batch=r"\d+",


def finish(failed):
    from tilewright.report.terminal import print_summary

    with plain_errors():
        print_summary(planner.finish(failed), RESULTS)


onstart:
    with plain_errors():
        planner.start()


onsuccess:
    finish(failed=False)


onerror:
    finish(failed=True)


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


def awaited_and_forced(stage):
    def inputs(wildcards):
        if is_outdated(wildcards.job, stage):
            force(planner.proof_of(wildcards.job, stage))
        return awaited(stage)(wildcards)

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
        if is_deleting():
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


# These take `input`, which keeps their paths out of Snakemake's rerun triggers.
def step(stage):
    return lambda wildcards, input: command(stage, [wildcards.job])


def batch_step(wildcards, input):
    return command(
        "batch", planner.batches[int(wildcards.batch)], *(f"--force={name}" for name in forced_stages())
    )


def report_step(wildcards, input):
    return command("report", planner.jobs)


def command(step, jobs, *options):
    with plain_errors():
        return planner.command(step, jobs, *options, *["--warn"] * IS_MODULE)


def any_threads(wildcards):
    on_cluster = workflow.remote_exec or not workflow.local_exec
    return CLUSTER_THREADS if on_cluster and workflow.resource_settings.max_threads is None else MAX_THREADS


def threads_for(stage):
    return lambda wildcards: planner.jobs[wildcards.job].needs(stage).threads or any_threads(wildcards)


def megabytes_for(stage):
    return lambda wildcards: math.ceil(planner.jobs[wildcards.job].needs(stage).memory_bytes / 2**20)


def batch_megabytes(wildcards, threads):
    return 1536 + 512 * threads


def minutes_for(stage):
    return lambda wildcards, attempt: planner.jobs[wildcards.job].needs(stage).minutes * attempt


def growing_minutes(wildcards, attempt):
    return 60 * attempt
