"""The `tilewright` command."""

import gc
import os
import sys
from collections.abc import Collection
from importlib import import_module
from typing import Annotated

import typer

from tilewright.commands.output import guarded

_WORKFLOW, _DIRECT = "The workflow", "One job, without a config"
# Each command's module, and its panel in the help.
_COMMANDS = {
    **dict.fromkeys(("init", "run", "audit", "gc"), ("workflow", _WORKFLOW)),
    **dict.fromkeys(("multiply", "plan", "verify"), ("products", _DIRECT)),
    "power": ("powers", _DIRECT),
    "network": ("networks", _DIRECT),
    "score": ("programs", _DIRECT),
    "optimize": ("optimize", _DIRECT),
    **dict.fromkeys(("execute", "tape"), ("programs", _DIRECT)),
    **dict.fromkeys(("allocate", "check"), ("buffers", _DIRECT)),
}
_PASS_ON = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": ["--help"]}


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"tilewright {version('tilewright')}")
        raise typer.Exit


def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Exact integer matrix products, spatial energy scores and tile memory allocation."""


def make_app(commands: Collection[str] = _COMMANDS) -> typer.Typer:
    app = typer.Typer(
        callback=_options,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["-h", "--help"]},
        epilog="Exit codes: 0 done (an infeasible or unknown allocation is an answer too), "
        "1 a check or a job failed, 2 bad input or usage, 130 interrupted.",
    )
    for name in commands:
        module, panel = _COMMANDS[name]
        command = getattr(import_module(f"tilewright.commands.{module}"), name)
        settings = _PASS_ON if name == "run" else None
        app.command(rich_help_panel=panel, context_settings=settings)(guarded(command))
    return app


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # A build may call us once for each file, so start-up counts: load only the command named, spare NumPy
    # the threads of a BLAS that we hardly use, and look for garbage seldom, and not at the exit.
    named = _COMMANDS.keys() & sys.argv[1:2]
    try:
        if named - {"run"}:
            os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        if named & {"allocate", "check"}:
            gc.set_threshold(100_000)
        make_app(named or _COMMANDS)(prog_name="tilewright")
    finally:
        gc.freeze()
