"""Commands for tile dumps, buffer CSVs and models."""

import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tilewright.commands.output import CHECK_FAILED, AsJson, show
from tilewright.files import check_output, write_bytes
from tilewright.formats.text import printable
from tilewright.pipeline.meter import meter

if TYPE_CHECKING:
    from tilewright.allocator.formats.models.settings import ModelSettings
    from tilewright.allocator.formats.sources import BufferFile

_MOST_VIOLATIONS = 50

# allocation.json, the same in sentences, and what makes the placed file if there is one.
_Answer = tuple[dict[str, Any], list[str], Callable[[], bytes] | None]

Buffers = Annotated[
    Path, typer.Argument(help="A tile dump (JSON), a MiniMalloc CSV, or a .tflite or ONNX model.")
]
Capacity = Annotated[
    str | None, typer.Option(help="Bytes, or a size such as 1MiB. For a dump, the end of its last range.")
]
MemoryOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--memory",
        metavar="NAME=SIZE",
        help="One of several memories, such as sram=256KiB or psram=8MiB,cost=10,reserved=0:4096. Repeat it.",
    ),
]
InPlace = Annotated[
    bool, typer.Option("--in-place", help="In a model, let views and element-wise operators reuse an input.")
]
ShapeOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--shape",
        "--shapes",
        metavar="NAME=SHAPE",
        help="A dynamic ONNX tensor's, such as x=1x3x48x192. Repeat it.",
    ),
]
ScratchOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--scratch",
        metavar="OPERATOR=SIZE",
        help="What a model's kernel needs, such as CONV_2D=2KiB. Repeat it.",
    ),
]


def allocate(
    buffers: Buffers,
    capacity: Capacity = None,
    memory: MemoryOptions = None,
    in_place: InPlace = False,
    shape: ShapeOptions = None,
    scratch: ScratchOptions = None,
    time_limit: Annotated[float, typer.Option(min=0, help="Seconds for search and explanation.")] = 20,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="A file for the placed input. Without a placement, it is removed."
        ),
    ] = None,
    require_placed: Annotated[
        bool, typer.Option("--require-placed", help="Exit 1 if the answer is infeasible or unknown.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Give each buffer an address, or explain why they cannot all fit.

    A CSV without a capacity is packed as low as can be found.
    Every verdict exits 0, unless --require-placed is given.
    Given a .tflite model, write a plan for TFLite Micro; given an ONNX model, a CSV of its tensors.
    Given a spatial program, order its regions for least energy.
    """
    from tilewright.allocator.formats.models.settings import settings_from_options
    from tilewright.kinds.allocate import check_placed_name, is_program

    check_output(output, buffers)
    settings = settings_from_options(in_place, shape or (), scratch or ())
    if is_program(buffers):
        document, lines, placed = _place_regions(buffers, capacity, memory, settings)
    else:
        file = _read(buffers, capacity, memory, settings)
        check_placed_name(file, output)
        document, lines, placed = _place_buffers(file, time_limit)
    if placed is not None and output is not None:
        write_bytes(output, placed())
        lines.append(f"Wrote {output}.")
    elif placed is not None:
        lines.append("For the addresses, add --output FILE or --json.")
    elif output is not None:
        lines.append(
            _withdraw(output) + " To exit 1 in this case, add --require-placed." * (not require_placed)
        )
        if as_json:
            _warn(lines[-1])
    show(document, lines, as_json)
    if require_placed and placed is None:
        raise typer.Exit(CHECK_FAILED)


def _withdraw(output: Path) -> str:
    """An earlier plan must not pass for this run's."""
    if not output.exists():
        return f"{output} was not written."
    output.unlink()
    return f"{output} was not written, and the old file of that name was removed."


def _warn(warning: str) -> None:
    print(f"Warning: {printable(warning)}", file=sys.stderr)


def _read(
    path: Path, capacity: str | None, memories: list[str] | None, settings: "ModelSettings"
) -> "BufferFile":
    from tilewright.allocator.formats.memories import memory_from_option
    from tilewright.allocator.formats.sources import read_buffers

    named = [memory_from_option(each) for each in memories] if memories else None
    file = read_buffers(path, capacity, named, settings)
    for warning in file.warnings:
        _warn(f"{path}: {warning}")
    return file


def _place_buffers(file: "BufferFile", time_limit: float) -> _Answer:
    from tilewright.allocator.api import solve_file

    with meter("allocate", None) as progress:
        allocation = solve_file(file, time_limit, progress)
    addresses = allocation.addresses
    placed = None if addresses is None else partial(file.placed_bytes, addresses, allocation.memories)
    return allocation.document() | allocation.measurement(), allocation.describe(), placed


def _place_regions(
    path: Path, capacity: str | None, memories: list[str] | None, settings: "ModelSettings"
) -> _Answer:
    from tilewright.kinds.allocate import place_program
    from tilewright.spatial.api import ChipProgram, program_bytes

    placement = place_program(path, capacity, memories or None, settings)
    before, after = placement.energy_before_fj, placement.energy_after_fj
    many_cores = isinstance(placement.program, ChipProgram)
    freedom = "order of the regions" if many_cores else "placement of these instructions"
    lines = [
        f"Placed {len(placement.addresses):,} regions: {before:,} fJ becomes {after:,} fJ.",
        f"That saves {(before - after) / (before or 1):.2%}.",
        f"No {freedom} costs less than {placement.energy_bound_fj:,} fJ.",
    ]
    return placement.document(), lines, partial(program_bytes, placement.program)


def check(
    buffers: Buffers,
    placement: Annotated[
        Path | None,
        typer.Argument(help="A placed file or an allocation.json, unless BUFFERS is itself placed."),
    ] = None,
    capacity: Capacity = None,
    memory: MemoryOptions = None,
    in_place: InPlace = False,
    shape: ShapeOptions = None,
    scratch: ScratchOptions = None,
    as_json: AsJson = False,
) -> None:
    """Validate anyone's placement, and name each rule that it breaks. Exits 1 if it breaks any."""
    from tilewright.allocator.api import check_file
    from tilewright.allocator.formats.models.detection import ModelFile
    from tilewright.allocator.formats.models.settings import settings_from_options

    settings = settings_from_options(in_place, shape or (), scratch or ())
    file = _read(buffers, capacity, memory, settings)
    if isinstance(file, ModelFile) and file.lacks_plan and placement is None:
        _warn(f"{buffers}: carries no plan, so this checks the one that the runtime would make.")

    def warn_if_new(warning: str) -> None:
        if warning not in file.warnings:
            _warn(f"{placement}: {warning}")

    violations = check_file(file, placement, warn_if_new)
    lines = [f"{violation.rule}: {violation.message}" for violation in violations[:_MOST_VIOLATIONS]]
    rest = "; --json lists the rest" if len(violations) > _MOST_VIOLATIONS else ""
    lines.append(
        f"Not valid: {len(violations):,} violation(s){rest}." if violations else "The placement is valid."
    )
    if isinstance(file, ModelFile) and not in_place and any(each.rule == "overlap" for each in violations):
        lines.append("If the plan was made with --in-place, give that here too.")
    show(
        {"valid": not violations, "violations": [asdict(violation) for violation in violations]},
        lines,
        as_json,
    )
    if violations:
        raise typer.Exit(CHECK_FAILED)
