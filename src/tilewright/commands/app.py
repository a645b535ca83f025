"""The `tilewright` command."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from tilewright.commands.buffers import allocate, check
from tilewright.commands.optimize import optimize
from tilewright.commands.output import guarded
from tilewright.commands.products import multiply, verify
from tilewright.commands.programs import execute, score, tape
from tilewright.commands.workflow import audit, gc, init, run

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit codes: 0 done (an infeasible or unknown allocation is an answer too), "
    "1 a check or a job failed, 2 bad input or usage, 130 interrupted.",
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tilewright {version('tilewright')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Exact integer matrix products, spatial energy scores and tile memory allocation."""


_PASS_ON = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": ["--help"]}
for _panel, _commands in {
    "The workflow": (init, run, audit, gc),
    "One job, without a config": (multiply, verify, score, optimize, execute, tape, allocate, check),
}.items():
    for _command in _commands:
        _settings = _PASS_ON if _command is run else None
        app.command(rich_help_panel=_panel, context_settings=_settings)(guarded(_command))


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    app(prog_name="tilewright")
