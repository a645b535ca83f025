"""Turning Snakemake's log records into one progress display. Its own log file still gets them all."""

import atexit
import logging
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from tilewright.formats.text import printable
from tilewright.pipeline.layout import step_name
from tilewright.report.live import Display

_MOST_PASSED_ON = 12
_MOST_FAILED_STEPS = 3
_REPORT = "report"
# What Snakemake says about a step that has failed, where the table gives the real reason.
_ECHO_OF_FAILURE = re.compile(
    r"CalledProcessError|did not complete successfully|job execution failed|Will exit after finishing"
    r"|Shutting down|Error in rule|MissingOutputException in rule result"
)


class Watch(logging.Filter):
    """Add it to the handler that writes to the terminal."""

    def __init__(self, on_nothing_to_do: Callable[[], None]) -> None:
        super().__init__()
        self.display = Display()
        self._on_nothing_to_do = on_nothing_to_do
        self._failed_steps: dict[int, tuple[str, str]] = {}
        self._passed_on = 0
        self._executing = self._begun = self._interrupted = False

    def start(self) -> None:
        self._begun = True
        self.display.start()
        atexit.register(self.display.stop)

    def explain_failed_steps(self, explained: Collection[str]) -> None:
        """For failures that left no reason, such as a refused submission. The `explained` jobs have one."""
        if self._interrupted:
            self.display.console.print("Interrupted. Run the same command to go on from here.")
            return
        # The report fails whenever a job has.
        known = {*explained, _REPORT} if explained else set()
        lines = [line for job, line in self._failed_steps.values() if job not in known]
        for line in lines[:_MOST_FAILED_STEPS]:
            self.display.console.print(printable(line))

    def filter(self, record: logging.LogRecord) -> bool:
        fields: dict[str, Any] = vars(record)
        message, display = record.getMessage(), self.display
        match str(fields.get("event")):
            case "workflow_started":
                self._executing = True
            case _ if not self._executing:  # As for --report, --lint or --delete-all-output.
                return True
            case "run_info":
                display.total = fields["stats"]["total"]
            case "job_info" if fields["log"]:
                display.running[fields["jobid"]] = _name_of(fields), Path(fields["log"][0])
            case "job_finished":
                display.running.pop(fields["job_id"], None)
            case "progress":
                display.done, display.total = fields["done"], fields["total"]
            case "job_error" if fields["log"]:
                name, _ = display.running.pop(fields["jobid"], (fields["rule_name"], None))
                owner = Path(fields["log"][0]).parents[1].name if name != _REPORT else _REPORT
                said = " ".join((fields["rule_msg"] or "").partition("sbatch call:")[0].split())
                logs = ", ".join(log.removesuffix(" (send to storage)") for log in fields["log"])
                line = f"{name} failed. {said}".strip() + f" See {logs}."
                self._failed_steps.setdefault(fields["jobid"], (owner, line))
            case _ if message.startswith("Nothing to be done"):
                display.console.print("Nothing to be done.")
                self._on_nothing_to_do()
            case _ if message.startswith("Terminating processes"):
                self._interrupted = True
            case _ if record.levelno >= logging.WARNING and not self._begun:
                return True
            case _ if record.levelno >= logging.WARNING or "has been submitted" in message:
                self._pass_on(message)
        return False

    def _pass_on(self, message: str) -> None:
        if not _ECHO_OF_FAILURE.search(message):
            for line in message.strip().splitlines():
                self._passed_on += 1
                if self._passed_on <= _MOST_PASSED_ON:
                    self.display.console.print(printable(line))


def _name_of(fields: dict[str, Any]) -> str:
    wildcards = fields["wildcards"]
    stage = wildcards.get("stage", fields["rule_name"])
    work = step_name(stage, later=wildcards["later"]) if "later" in wildcards else stage
    return " ".join(filter(None, (wildcards.get("job"), work, wildcards.get("shard"))))
