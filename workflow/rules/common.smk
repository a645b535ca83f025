# The run's jobs, and where their results go.
import re
import sys
from contextlib import contextmanager
from pathlib import Path

from tilewright.errors import TilewrightError, describe_os_error
from tilewright.formats.text import printable
from tilewright.kinds.table import KINDS
from tilewright.pipeline.config.files import with_decimal_numbers
from tilewright.pipeline.config.links import MAX_CHAIN_JOBS
from tilewright.pipeline.config.load import load_jobs, parse_jobs
from tilewright.pipeline.layout import artifact_names
from tilewright.pipeline.planner import Planner, workspace_for

IS_MODULE = not workflow.modifier.is_main_snakefile()
# Where the rules' paths really are, when this workflow is a module with a prefix.
RESULTS_PREFIX = workflow.modifier.path_modifier.replace_prefix("results/")
RESULTS = Path(RESULTS_PREFIX)
HOST_HAS_A_TARGET = bool(workflow.default_target) and not workflow.get_rule(workflow.default_target).output

if not RESULTS_PREFIX.endswith("/"):
    sys.exit(f"Error: replace_prefix must turn `results/` into a folder. Write `{RESULTS_PREFIX}/`.")
# Snakemake takes two or three calls to step back through each stage of a chain.
sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000 + 12 * MAX_CHAIN_JOBS))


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
    planner = Planner(
        configured_jobs(), workspace_for(RESULTS, KINDS), lambda: choose_batching(), workflow.is_main_process
    )


wildcard_constraints:
    job="(?!logs/)[^/]+",
    shard=r"\d+",
    batch=r"\d+",
