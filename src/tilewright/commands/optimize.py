"""The command that optimizes a serial program."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tilewright.commands.output import AsJson, show
from tilewright.commands.programs import ProgramFile
from tilewright.files import check_output
from tilewright.formats.units import format_energy
from tilewright.pipeline.meter import INSTRUCTIONS, meter

if TYPE_CHECKING:
    from tilewright.spatial.optimize.optimizer import Optimization


def optimize(
    program: ProgramFile,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .json or .json.gz file for the new program.")
    ] = None,
    time_limit: Annotated[
        float, typer.Option(min=0, help="Seconds of counted work for the search. The check comes on top.")
    ] = 120,
    tape: Annotated[
        Path | None, typer.Option(help="Input words as .npy, on which both programs also run in full.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Rewrite a serial program to send the same bits for less energy, and check that it does."""
    from tilewright.kinds.spatial.optimization import describe_checks
    from tilewright.schemas import validate
    from tilewright.spatial.api import load_program, require_serial
    from tilewright.spatial.optimize.optimizer import optimize_program

    check_output(output, program, tape, suffixes=(".json", ".gz"))
    loaded = require_serial(load_program(program), str(program))
    with (
        meter("search", None) as searching,
        meter("proof", None) as proving,
        meter("trials", INSTRUCTIONS) as executing,
    ):
        result = optimize_program(loaded, time_limit, tape, searching, proving, executing)
    document = result.document()
    validate("optimization", document, str(program))
    if output is not None:
        result.save(output)
    saved = f"Wrote {output}." if output else "Nothing was written; --output saves the new program."
    checks = [finding.text for finding in describe_checks(document)]
    show(document, [*_savings(result), "", *checks, saved], as_json)


def _savings(result: "Optimization") -> Iterator[str]:
    before, after = result.energy_before_fj, result.energy_after_fj
    yield f"Energy  {before:,} → {after:,} fJ ({format_energy(after)})"
    yield f"Cycles  {result.cycles_before:,} → {result.cycles_after:,}"
    yield "\nSaved by each pass:"
    for name, saving in [
        *((each.name, each.saving_fj) for each in result.passes),
        ("in all", before - after),
    ]:
        yield f"  {saving / (before or 1):6.1%}  {format_energy(saving):>9}  {name}"
