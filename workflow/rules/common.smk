import math
import shlex
import sys
from contextlib import contextmanager
from pathlib import Path

from tilewright.errors import TilewrightError
from tilewright.pipeline.config.load import load_jobs
from tilewright.pipeline.planner import Planner
from tilewright.pipeline.step import Workspace

STATE = ".snakemake/tilewright"


@contextmanager
def plain_errors():
    try:
        yield
    except TilewrightError as error:
        sys.exit(f"Error: {error}")


def prefixed(path):
    """Where the rules' paths really are, when this workflow is a module with a prefix."""
    return Path(workflow.modifier.path_modifier.replace_prefix(path))


def configured_jobs():
    if workflow.modifier.is_main_snakefile():
        return load_jobs(config, map(Path, workflow.overwrite_configfiles or []))
    # A module may be handed the whole config of the workflow that imports it.
    return load_jobs({key: config[key] for key in config if key == "jobs"})


with plain_errors():
    planner = Planner(configured_jobs(), Workspace(prefixed("results"), prefixed(STATE)))


wildcard_constraints:
    job="[^/]+",
    shard=r"\d+",


onstart:
    with plain_errors():
        planner.start()


onsuccess:
    with plain_errors():
        planner.finish()


onerror:
    with plain_errors():
        planner.finish()


def earlier_receipt(stage):
    def receipt(wildcards):
        earlier = planner.jobs[wildcards.job].stages_before(stage)
        return f"results/{wildcards.job}/{earlier[-1]}.receipt.json"

    return receipt


def last_receipts(wildcards):
    return [f"results/{name}/{job.stages[-1]}.receipt.json" for name, job in planner.jobs.items()]


def shards_of(stage):
    def shards(wildcards):
        count = planner.jobs[wildcards.job].shards
        return [f"results/{wildcards.job}/logs/{stage}.{shard}.done" for shard in range(count) if count > 1]

    return shards


def rerun_unless_current(stage):
    """An input that counts as new exactly when the stage's receipt does not match its key and files.

    Snakemake's own triggers miss an edited output, and lose their memory with `.snakemake/`.
    """

    def marker(wildcards):
        job = wildcards.get("job")
        with plain_errors():
            if not workflow.is_main_process or planner.is_current(stage, job):
                return ancient(f"{STATE}/outdated")
        planner.outdate(stage, job)
        return f"{STATE}/outdated"

    return marker


def stage_key(stage):
    return lambda wildcards: planner.key(stage, wildcards.get("job"))


def step(stage):
    """The command that runs a stage. Taking `input` keeps its paths out of Snakemake's rerun triggers."""

    def command(wildcards, input):
        task_file = planner.task_file(wildcards.get("job"))
        words = [
            sys.executable,
            "-P",
            "-m",
            "tilewright.pipeline.runner",
            stage,
            planner.workspace.results,
            task_file,
        ]
        return shlex.join(map(str, words))

    return command


def product_threads(wildcards):
    return planner.threads(wildcards.job)


def budget_mb(wildcards):
    return planner.memory_mb(wildcards.job)


def growing_minutes(wildcards, attempt):
    return 60 * attempt


def solver_minutes(wildcards, attempt):
    return (10 + math.ceil(planner.jobs[wildcards.job].time_limit / 60)) * attempt
