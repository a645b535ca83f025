"""Every use of Snakemake's objects that its manual does not promise. Each has a test."""

import logging
import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol


class Views(Protocol):
    """See `views.py`."""

    def reason(self, file: str) -> str | None: ...
    def has_changed(self, file: str, change: str) -> bool: ...
    def files(self, outputs: Iterable[str]) -> tuple[list[str], list[str]]: ...
    def summary(self, row: dict[str, str]) -> Iterator[dict[str, str]]: ...


class Snakemake:
    """Made while the Snakefile is parsed, from its globals `workflow` and `rules`."""

    def __init__(self, workflow: Any, rules: Any) -> None:
        self._workflow = workflow
        self._rules = rules
        self.is_module: bool = not workflow.modifier.is_main_snakefile()
        # Where `results/` really is, when this workflow is a module with a prefix.
        self.results_prefix: str = workflow.modifier.path_modifier.replace_prefix("results/")
        # With a default storage provider: its prefix, and the folder whose names stand for what lies there.
        self.storage_prefix: str | None = None
        self._stand_ins = ""
        if provider := workflow.storage_registry.default_storage_provider:
            self.storage_prefix = workflow.storage_settings.default_storage_prefix.rstrip("/")
            self._stand_ins = f"{provider.object(f'{self.storage_prefix}/_').local_path().parent}/"
        self.host_has_a_target = (
            bool(workflow.default_target) and not workflow.get_rule(workflow.default_target).output
        )
        # False in the Snakemake that wraps a job on a cluster.
        self.is_main_process: bool = workflow.is_main_process

    @property
    def config_files(self) -> list[Path]:
        """Those that the command line names, and in a module also those of the host."""
        files = self._workflow.configfiles if self.is_module else self._workflow.overwrite_configfiles
        return [Path(file) for file in files or ()]

    def name_of(self, path: str) -> str:
        """What Snakemake calls a file that a rule names by this relative path."""
        return self._stand_ins + path

    def stored_file(self, name: str) -> Any:
        """The input that such a name stands for, which is not downloaded. None for a local file."""
        if not self._stand_ins or not name.startswith(self._stand_ins):
            return None
        storage = self._workflow.storage_registry
        return storage(f"{self.storage_prefix}/{name.removeprefix(self._stand_ins)}", retrieve=False)

    @property
    def storage_variables(self) -> dict[str, str]:
        """The storage plugins' endpoints and keys, as a job on a cluster gets them."""
        return dict(self._workflow.spawned_job_args_factory.get_storage_provider_envvars())

    def carry_files(self, wanted: bool) -> None:
        """Whether Snakemake downloads and uploads the files that rules name from now on, or only looks."""
        if provider := self._workflow.storage_registry.default_storage_provider:
            provider.retrieve = wanted and self._workflow.storage_settings.retrieve_storage

    def keep_logs_in_storage(self) -> None:
        """A worker would upload an empty file in place of each log that its step has put there."""
        dag, handle_log = self._workflow.dag, self._workflow.dag.handle_log

        async def handle_other_logs(job: Any) -> None:
            if not any(log.should_not_be_retrieved_from_storage for log in job.log):
                await handle_log(job)

        dag.handle_log = handle_other_logs

    @property
    def ships_snakefile(self) -> bool:
        """Whether workers get the Snakefile from an archive of the working folder."""
        shared = {usage.name for usage in self._workflow.storage_settings.shared_fs_usage}
        return self.is_on_cluster and "SOURCES" not in shared

    @property
    def main_snakefile(self) -> str:
        return str(self._workflow.main_snakefile)

    def ship_only(self, snakefile: str) -> None:
        """Have workers start from this file, and send them no other, nor the name of a config file."""
        workflow = self._workflow
        workflow.remote_execution_settings.job_deploy_sources = True
        type(workflow).main_snakefile = snakefile
        workflow.dag.get_sources = lambda: {snakefile}
        type(workflow).overwrite_configfiles = []

    @property
    def outputs_to_make(self) -> dict[str, bool]:
        """Those of the jobs that are to run, and whether each is made on the cluster."""
        return {
            file: self.is_on_cluster and not job.is_local
            for job in self._workflow.dag.needrun_jobs()
            for file in _outputs(job)
        }

    def after_planning(self, act: Callable[[], None]) -> None:
        """Once the DAG is built, and before any job or hook runs."""
        build_dag = self._workflow._build_dag

        def build_and_act() -> None:
            build_dag()
            act()

        self._workflow._build_dag = build_and_act

    @property
    def is_deleting(self) -> bool:
        return any(argument.startswith("--delete-a") for argument in sys.argv)

    @property
    def has_default_output(self) -> bool:
        """Whether this is a real run, of which the user has asked Snakemake to say no more and no less."""
        output = self._workflow.output_settings
        options = (output.dryrun, output.verbose, output.printshellcmds, output.quiet, output.debug_dag)
        return not any(options) and "--no-hooks" not in sys.argv

    @property
    def runs_jobs(self) -> bool:
        """False for a dry run, `--touch`, `--dag` and the like. It is known once the DAG is being built."""
        workflow = self._workflow
        return workflow.execution_settings is not None and not (workflow.dryrun or workflow.touch)

    @property
    def stops_early(self) -> bool:
        settings = self._workflow.dag_settings
        return bool(settings.until or settings.omit_from or settings.allowed_rules)

    @property
    def waits_for_jobs(self) -> bool:
        return not self._workflow.remote_execution_settings.immediate_submit

    @property
    def is_on_cluster(self) -> bool:
        return bool(self._workflow.remote_exec or not self._workflow.local_exec)

    @property
    def limits_threads(self) -> bool:
        return self._workflow.resource_settings.max_threads is not None

    @property
    def forced_files(self) -> set[str]:
        files: set[str] = self._workflow.dag.forcefiles
        return files

    def force(self, file: str) -> None:
        """Have the rule that writes a file run, whatever the timestamps say."""
        self.forced_files.add(file)

    def is_forced_rule(self, name: str) -> bool:
        """`name` is the rule's own, before any host renames it."""
        return self._rules.has(name) and getattr(self._rules, name).rule in self._workflow.dag.forcerules

    def is_target(self, file: str) -> bool:
        return file in self._workflow.dag.targetfiles

    def job_that_writes(self, name: str, folders_only: bool) -> Hashable | None:
        """The name and wildcards of the first rule, the host's included, that has such an output."""
        for rule in self._workflow.rules:
            for output in rule.output:
                if (output.is_directory or not folders_only) and (match := output.match(name)):
                    return rule.name, *sorted(match.groupdict().items())
        return None

    def after_success(self, check: Callable[[], None]) -> None:
        """Unlike `onsuccess`, this also works in a module, and when there was nothing to be done."""
        execute = self._workflow.execute

        def execute_and_check(*arguments: Any, **options: Any) -> Any:
            result = execute(*arguments, **options)
            check()
            return result

        self._workflow.execute = execute_and_check

    def show(self, views: Views) -> None:
        """Have a job's reason, `--summary`, `--filegraph` and `--list-changes` ask `views`."""
        workflow = self._workflow

        def show() -> None:
            _show_reasons(workflow.dag, views)
            _show_changes(workflow.dag, views)
            _show_summary(workflow.dag, views, adds_inputs=not self.is_module)
            _show_files(workflow.dag, views)

        self.after_planning(show)

    def before_file_operations(self, check: Callable[[], None]) -> None:
        """Such as removing a job's outputs, which Snakemake does before the job and after it fails."""
        async_run = self._workflow.async_run

        def check_and_run(coroutine: Any) -> Any:
            check()
            return async_run(coroutine)

        self._workflow.async_run = check_and_run

    def pass_to_jobs(self, variable: str) -> None:
        """As the directive `envvars:` does. Not every executor passes on the rest of the environment."""
        self._workflow.register_envvars(variable)

    def filter_terminal(self, log_filter: logging.Filter) -> bool:
        """Let a filter see each record before the terminal does. False under a logger plugin."""
        for handler in logging.getLogger("snakemake.logging").handlers:
            if handler.name == "DefaultStreamHandler":
                handler.filters.insert(0, log_filter)
                return True
        return False


def _outputs(job: Any) -> list[str]:
    return list(map(str, job.output))


def _show_reasons(dag: Any, views: Views) -> None:
    class Reason(dag._reason.default_factory):  # type: ignore[misc]
        text = ""

        def __str__(self) -> str:
            return self.text

        def get_names(self) -> Iterator[str]:
            yield "not current, judged by content"

    for job in dag.jobs:
        if text := next(filter(None, map(views.reason, _outputs(job))), None):
            theirs, ours = dag.reason(job), Reason()
            for name in Reason.__slots__:
                setattr(ours, name, getattr(theirs, name, None))
            ours.text, dag._reason[job] = text, ours


def _show_changes(dag: Any, views: Views) -> None:
    get_outputs_with_changes = dag.get_outputs_with_changes

    async def outputs_with_changes(change: Any) -> list[str]:
        theirs, name = await get_outputs_with_changes(change), change.name.lower()
        if name == "params":
            # Snakemake lists the outputs of every job that it has compared, whatever it found.
            changed = (job for job in dag.jobs if dag.workflow.persistence.params_changed(job))
            theirs = [file for job in changed for file in _outputs(job)]
        ours = (file for job in dag.jobs for file in _outputs(job) if views.has_changed(file, name))
        return list(dict.fromkeys([*theirs, *ours]))

    dag.get_outputs_with_changes = outputs_with_changes


def _show_summary(dag: Any, views: Views, adds_inputs: bool) -> None:
    summary = dag.summary

    async def lines(detailed: bool = False) -> AsyncIterator[str]:
        columns = (await anext(summary(detailed))).split("\t")
        columns += ["input-file(s)"] if adds_inputs and not detailed else []
        yield "\t".join(columns)
        names, *rows = [line.split("\t") async for line in summary(True)]
        for cells in rows:
            cells[5:-2] = [" ".join(cells[5:-2])]  # A shell command may hold tabs.
            for row in views.summary(dict(zip(names, cells, strict=True))):
                yield "\t".join(row[column] for column in columns)

    dag.summary = lines


def _show_files(dag: Any, views: Views) -> None:
    filegraph_dot = dag.filegraph_dot

    def dot() -> Any:
        outputs: dict[Any, list[str]] = defaultdict(list)
        for job in dag.jobs:
            outputs[job.rule] += _outputs(job)
        for rule, files in outputs.items():
            inputs, results = views.files(files)
            if inputs or results:
                rule._input, rule._output = inputs, [*results, *rule._output]
        return filegraph_dot()

    dag.filegraph_dot = dot
