"""Commands for tile dumps and buffer CSVs."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from tilewright.commands.output import CHECK_FAILED, AsJson, check_output, show
from tilewright.files import write_bytes
from tilewright.formats.units import parse_size
from tilewright.pipeline.meter import meter

_MOST_VIOLATIONS = 50

# allocation.json, the same in sentences, and what makes the placed file if there is one.
_Answer = tuple[dict[str, Any], list[str], Callable[[], bytes] | None]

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
    Given a spatial program, order its regions for least energy.
    """
    from tilewright.kinds.allocate import is_program

    check_output(output, buffers)
    size = None if capacity is None else parse_size(capacity)
    document, lines, placed = (
        _place_regions(buffers, size) if is_program(buffers) else _place_buffers(buffers, size, time_limit)
    )
    if output is not None and placed is not None:
        write_bytes(output, placed())
        lines.append(f"Wrote {output}.")
    elif output is not None:
        lines.append(f"{output} was not written.")
    elif placed is not None:
        lines.append("For the addresses, add --output FILE or --json.")
    show(document, lines, as_json)


def _place_buffers(path: Path, capacity: int | None, time_limit: float) -> _Answer:
    from tilewright.allocator.api import solve
    from tilewright.allocator.formats.sources import read_buffers

    file = read_buffers(path, capacity)
    with meter("allocate", None) as progress:
        allocation = solve(file.problem, time_limit, progress)
    placed = None if allocation.addresses is None else partial(file.placed_bytes, allocation.addresses)
    return allocation.document(), allocation.describe(), placed


def _place_regions(path: Path, capacity: int | None) -> _Answer:
    from tilewright.kinds.allocate import place_program
    from tilewright.spatial.api import program_bytes

    placement = place_program(path, capacity)
    before, after = placement.energy_before_fj, placement.energy_after_fj
    lines = [
        f"Placed {len(placement.addresses):,} regions: {before:,} fJ becomes {after:,} fJ.",
        f"That saves {(before - after) / (before or 1):.2%}.",
        f"No placement of these instructions costs less than {placement.energy_bound_fj:,} fJ.",
    ]
    return placement.document(), lines, partial(program_bytes, placement.program)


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
