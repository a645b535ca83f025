"""Every use of Snakemake's objects that its manual does not promise. Each has a test."""

import logging
import sys
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any


class Snakemake:
    """Made while the Snakefile is parsed, from its globals `workflow` and `rules`."""

    def __init__(self, workflow: Any, rules: Any) -> None:
        self._workflow = workflow
        self._rules = rules
        self.is_module: bool = not workflow.modifier.is_main_snakefile()
        # Where `results/` really is, when this workflow is a module with a prefix.
        self.results_prefix: str = workflow.modifier.path_modifier.replace_prefix("results/")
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
