# The run's jobs, and the names that rules may match.
import re
import sys
from contextlib import contextmanager
from pathlib import Path

from tilewright.errors import TilewrightError, describe_os_error
from tilewright.formats.text import printable
from tilewright.kinds.table import KINDS
from tilewright.pipeline.config.files import with_decimal_numbers
from tilewright.pipeline.config.load import load_jobs, parse_jobs
from tilewright.pipeline.layout import artifact_names
from tilewright.pipeline.planner import Planner, workspace_for

IS_MODULE = not workflow.modifier.is_main_snakefile()
# Where the rules' paths really are, when this workflow is a module with a prefix.
RESULTS = Path(workflow.modifier.path_modifier.replace_prefix("results/"))
HOST_HAS_A_TARGET = bool(workflow.default_target) and not workflow.get_rule(workflow.default_target).output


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
