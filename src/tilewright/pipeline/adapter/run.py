"""One run of the workflow: its jobs, its hooks, and the check that ends it."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from tilewright.errors import TilewrightError, describe_os_error
from tilewright.formats.text import printable
from tilewright.pipeline.adapter.internals import Snakemake
from tilewright.pipeline.adapter.watch import Watch
from tilewright.pipeline.config.files import with_decimal_numbers
from tilewright.pipeline.config.links import MAX_CHAIN_JOBS
from tilewright.pipeline.config.load import load_jobs, parse_jobs
from tilewright.pipeline.jobs import Job
from tilewright.pipeline.kind import Kinds
from tilewright.pipeline.locks import exit_if_disowned, follow_last_claim, is_disowned, variable_for
from tilewright.pipeline.planner import Planner, workspace_for
from tilewright.report.terminal import print_summary


@contextmanager
def plain_errors() -> Iterator[None]:
    """Snakemake would show an exception with a traceback."""
    try:
        yield
    except TilewrightError as error:
        sys.exit(f"Error: {printable(str(error))}")
    except OSError as error:
        sys.exit(f"Error: {describe_os_error(error, Path.cwd())}")


class Run:
    @plain_errors()
    def __init__(self, snakemake: Snakemake, config: dict[str, Any], kinds: Kinds) -> None:
        prefix = snakemake.results_prefix
        if not prefix.endswith("/"):
            raise TilewrightError(f"replace_prefix must turn `results/` into a folder. Write `{prefix}/`.")
        # Snakemake takes two or three calls to step back through each stage of a chain.
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000 + 12 * MAX_CHAIN_JOBS))
        self.snakemake = snakemake
        self._results = Path(prefix)
        workspace = workspace_for(self._results, kinds)
        self._tie_jobs_to_run(workspace.state)
        self.planner = Planner(self._jobs(config, kinds), workspace)
        self.watch: Watch | None = None
        if snakemake.is_main_process:
            snakemake.after_success(self._check_results)
            if not snakemake.is_module and snakemake.has_default_output:
                watch = Watch(self._show_summary)
                self.watch = watch if snakemake.filter_terminal(watch) else None

    @plain_errors()
    def start(self) -> None:
        self.planner.start()
        if self.watch:
            self.watch.start()

    @plain_errors()
    def finish(self, failed: bool) -> None:
        if self.watch:
            self.watch.display.stop()
        rows = self.planner.finish(failed)
        print_summary(rows, self._results)
        if failed:
            if self.watch:
                self.watch.explain_failed_steps({row["job"] for row in rows if row["reason"]})
            self._check_results(failed=True)

    def _tie_jobs_to_run(self, state: Path) -> None:
        """The Snakemake around a cluster job removes outputs, which by now may be those of a later run."""
        variable = variable_for("RUN", state)
        if self.snakemake.is_main_process:
            follow_last_claim(state)
        elif variable not in os.environ:
            raise TilewrightError(
                f"This job did not get {variable}. Let the cluster pass on the environment."
            )
        elif is_disowned(state):
            raise TilewrightError("This job's run has ended, and a later one has taken over its folder.")
        else:
            self.snakemake.before_file_operations(partial(exit_if_disowned, state))
        self.snakemake.pass_to_jobs(variable)

    def _jobs(self, config: dict[str, Any], kinds: Kinds) -> list[Job[Any]]:
        if not self.snakemake.is_module:
            return load_jobs(config, kinds, self.snakemake.config_files)
        # A module may be handed the whole config of its host, whose rules are not all known yet.
        if "jobs" not in config:
            return load_jobs({}, kinds, results=self._results)
        jobs = with_decimal_numbers(config["jobs"], self.snakemake.config_files)
        return parse_jobs({"jobs": jobs}, kinds, self._results, may_appear=lambda path: True)

    @plain_errors()
    def _show_summary(self) -> None:
        print_summary(self.planner.rows(), self._results)

    @plain_errors()
    def _check_results(self, failed: bool = False) -> None:
        """A run that was to bring a result up to date fails unless it has, whatever Snakemake did."""
        snakemake = self.snakemake
        if not snakemake.runs_jobs or snakemake.stops_early or not snakemake.waits_for_jobs:
            return
        if unmet := list(dict.fromkeys(self.planner.unmet_requests(failed))):
            more = f" The same holds for {len(unmet) - 1:,} more." if unmet[1:] else ""
            raise TilewrightError(unmet[0] + more)
