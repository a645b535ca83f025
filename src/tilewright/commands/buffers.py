"""Commands for tile dumps and buffer CSVs."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from tilewright.commands.output import CHECK_FAILED, AsJson, check_output, show
from tilewright.files import write_bytes
from tilewright.pipeline.config.sizes import parse_size
from tilewright.pipeline.meter import meter

_MOST_VIOLATIONS = 50

Buffers = Annotated[Path, typer.Argument(help="A tile dump (JSON) or a MiniMalloc CSV.")]
Capacity = Annotated[
    str | None, typer.Option(help="Bytes, or a size such as 1MiB. For a dump, the end of its last range.")
]


def allocate(
    buffers: Buffers,
    capacity: Capacity = None,
    time_limit: Annotated[float, typer.Option(min=0, help="Seconds for search and explanation.")] = 20,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A file for the placed input.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Give each buffer an address, or explain why they cannot all fit.

    A CSV without a capacity is packed as low as can be found. Every verdict exits 0.
    """
    from tilewright.allocator.api import solve
    from tilewright.allocator.formats import read_buffers

    check_output(output, buffers)
    file = read_buffers(buffers, None if capacity is None else parse_size(capacity))
    with meter("allocate", time_limit, None) as progress:
        allocation = solve(file.problem, time_limit, progress)
    lines = allocation.describe()
    if output is not None and allocation.addresses is not None:
        write_bytes(output, file.placed_bytes(allocation.addresses))
        lines.append(f"Wrote {output}.")
    elif output is not None:
        lines.append(f"{output} was not written.")
    elif allocation.addresses:
        lines.append("For the addresses, add --output FILE or --json.")
    show(allocation.document(), lines, as_json)


def check(
    buffers: Buffers,
    placement: Annotated[
        Path | None,
        typer.Argument(help="A placed file or an allocation.json, unless BUFFERS is itself placed."),
    ] = None,
    capacity: Capacity = None,
    as_json: AsJson = False,
) -> None:
    """Validate anyone's placement, and name each rule that it breaks. Exits 1 if it breaks any."""
    from tilewright.allocator.api import check as find_violations

    violations = find_violations(buffers, placement, None if capacity is None else parse_size(capacity))
    lines = [f"{violation.rule}: {violation.message}" for violation in violations[:_MOST_VIOLATIONS]]
    rest = "; --json lists the rest" if len(violations) > _MOST_VIOLATIONS else ""
    lines.append(
        f"Not valid: {len(violations):,} violation(s){rest}." if violations else "The placement is valid."
    )
    show(
        {"valid": not violations, "violations": [asdict(violation) for violation in violations]},
        lines,
        as_json,
    )
    if violations:
        raise typer.Exit(CHECK_FAILED)
