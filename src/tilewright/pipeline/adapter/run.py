"""One run of the workflow: its jobs, its hooks, and the check that ends it."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast

from tilewright.errors import TilewrightError, describe_os_error
from tilewright.files import write_bytes
from tilewright.formats.text import printable
from tilewright.pipeline.adapter.internals import Snakemake
from tilewright.pipeline.adapter.watch import Watch
from tilewright.pipeline.config.files import with_decimal_numbers
from tilewright.pipeline.config.links import MAX_CHAIN_JOBS
from tilewright.pipeline.config.load import load_jobs, parse_jobs
from tilewright.pipeline.jobs import Job
from tilewright.pipeline.kind import Kinds
from tilewright.pipeline.layout import snakefile
from tilewright.pipeline.locks import exit_if_disowned, follow_last_claim, is_disowned, variable_for
from tilewright.pipeline.planner import Batching, Planner, workspace_for
from tilewright.report.terminal import print_summary
from tilewright.urls.url import Url, as_path

# An installed Snakefile lies outside the working folder, and elsewhere on each worker.
_STUB = b"import tilewright\n\ninclude: tilewright.snakefile()\n"


@contextmanager
def plain_errors() -> Iterator[None]:
    """Snakemake would show an exception with a traceback."""
    try:
        yield
    except TilewrightError as error:
        sys.exit(f"Error: {printable(str(error))}")
    except OSError as error:
        sys.exit(f"Error: {describe_os_error(error, Path.cwd())}")


def _bucket_at(prefix: str | None) -> Url | None:
    if prefix is None:
        return None
    if not prefix.startswith("s3://"):
        raise TilewrightError(
            "A run's results can be kept only in S3. Start --default-storage-prefix with s3://."
        )
    return cast(Url, as_path(prefix))


class Run:
    @plain_errors()
    def __init__(self, snakemake: Snakemake, config: dict[str, Any], kinds: Kinds) -> None:
        prefix = snakemake.results_prefix
        if not prefix.endswith("/"):
            raise TilewrightError(f"replace_prefix must turn `results/` into a folder. Write `{prefix}/`.")
        # Snakemake takes two or three calls to step back through each stage of a chain.
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000 + 12 * MAX_CHAIN_JOBS))
        self.snakemake = snakemake
        self.storage_prefix = _bucket_at(snakemake.storage_prefix)
        self._results = Path(prefix)
        if self.storage_prefix:
            if self._results.is_absolute() or ".." in self._results.parts:
                raise TilewrightError(
                    f"{prefix} would lie outside {self.storage_prefix}. Give a plain folder."
                )
            self._results = self.storage_prefix / prefix
            os.environ.update(snakemake.storage_variables)
            # Steps read and write the bucket themselves.
            snakemake.carry_files(False)
        workspace = workspace_for(self._results, kinds)
        self._tie_jobs_to_run(workspace.claims)
        self.is_remote_worker = bool(self.storage_prefix) and not snakemake.is_main_process
        if self.storage_prefix:
            os.environ.setdefault(variable := variable_for("PLAN", workspace.claims), "")
            snakemake.pass_to_jobs(variable)
        if self.is_remote_worker:
            self.planner = Planner.receive(workspace)
            snakemake.after_planning(snakemake.keep_logs_in_storage)
        else:
            self.planner = Planner(self._jobs(config, kinds), workspace)
            # The executor is known only after parsing. With a bucket the host reads its files to send them.
            self.planner.survey.spares_host = lambda: snakemake.is_on_cluster and not self.storage_prefix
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
    def start_in_bucket(self, remote_jobs: Iterable[str], batching: Batching) -> None:
        """Claim the bucket, and put in it all that the workers of these jobs will need."""
        snakemake, planner = self.snakemake, self.planner
        snakemake.before_file_operations(planner.claim_bucket().renew_or_exit)
        if snakemake.is_on_cluster:
            planner.send(remote_jobs, batching)
        if snakemake.ships_snakefile and os.path.realpath(snakemake.main_snakefile) == snakefile():
            write_bytes(stub := planner.workspace.state / "Snakefile", _STUB)
            snakemake.ship_only(str(stub))

    def end_of_rules(self) -> None:
        """The rules of a host that follow expect their files to be carried."""
        self.snakemake.carry_files(self.snakemake.is_module)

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

    def _tie_jobs_to_run(self, claims: Path) -> None:
        """The Snakemake around a cluster job removes outputs, which by now may be those of a later run."""
        variable = variable_for("RUN", claims)
        if self.snakemake.is_main_process:
            follow_last_claim(claims)
        elif variable not in os.environ:
            raise TilewrightError(
                f"This job did not get {variable}. Let the cluster pass on the environment."
            )
        elif is_disowned(claims):
            raise TilewrightError("This job's run has ended, and a later one has taken over its folder.")
        else:
            self.snakemake.before_file_operations(partial(exit_if_disowned, claims))
        self.snakemake.pass_to_jobs(variable)

    def _jobs(self, config: dict[str, Any], kinds: Kinds) -> list[Job[Any]]:
        results, prefix = self._results, self.storage_prefix
        if not self.snakemake.is_module:
            return load_jobs(config, kinds, self.snakemake.config_files, results, prefix)
        # A module may be handed the whole config of its host, whose rules are not all known yet.
        if "jobs" not in config:
            return load_jobs({}, kinds, results=results, prefix=prefix)
        jobs = with_decimal_numbers(config["jobs"], self.snakemake.config_files)
        return parse_jobs({"jobs": jobs}, kinds, results, may_appear=lambda path: True, prefix=prefix)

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
