"""Commands for tile dumps, buffer CSVs and models."""

import sys
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tilewright.commands.output import CHECK_FAILED, AsJson, show, warn
from tilewright.formats.text import printable
from tilewright.pipeline.meter import meter

if TYPE_CHECKING:
    from tilewright.kinds.buffers.settings import BuffersJob

_MOST_VIOLATIONS = 50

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
        help="Of a dynamic ONNX tensor or a symbol, such as x=1x3x48x192 or sequence=128. Repeat it.",
    ),
]
FuseQdq = Annotated[
    bool, typer.Option("--fuse-qdq", help="Plan an ONNX QDQ model for a runtime that runs it on integers.")
]
ScratchOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--scratch",
        metavar="OPERATOR=SIZE",
        help="What a model's kernel needs, such as CONV_2D=2KiB. Repeat it.",
    ),
]
Encoding = Annotated[str | None, typer.Option(help="For text that is not Unicode, such as cp1251.")]


def allocate(
    buffers: Buffers,
    capacity: Capacity = None,
    memory: MemoryOptions = None,
    in_place: InPlace = False,
    shape: ShapeOptions = None,
    scratch: ScratchOptions = None,
    fuse_qdq: FuseQdq = False,
    split: Annotated[
        bool, typer.Option("--split", help="In a .tflite model, run the operators around the peak in strips.")
    ] = False,
    max_extra_work: Annotated[
        str | None,
        typer.Option(
            metavar="SHARE",
            help="The multiply-adds that --split may add, such as 5% or 0.05.",
            show_default="15%",
        ),
    ] = None,
    encoding: Encoding = None,
    time_limit: Annotated[float, typer.Option(min=0, help="Seconds for search and explanation.")] = 20,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="A file for the placed input. Without a placement, an earlier plan there is removed.",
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
    With --split, a capacity is for the whole arena, and the least extra work that fits it is spent.
    Given a spatial program, order its regions for least energy.
    """
    from tilewright.allocator.allocation import Allocation
    from tilewright.kinds.buffers.api import allocate_source

    settings = _settings(capacity, memory, in_place, shape, scratch, fuse_qdq, encoding)
    settings = replace(settings, time_limit=time_limit, split=split, max_extra_work=max_extra_work)
    with meter("allocate", None) as progress:
        answer, old_file = allocate_source(buffers, settings, output, partial(warn, buffers), progress)
    document, lines = answer.document(), answer.describe()
    if isinstance(answer, Allocation):
        document |= answer.measurement()
    if answer.status == "placed":
        lines.append(f"Wrote {output}." if output else "For the addresses, add --output FILE or --json.")
    elif output:
        note = old_file or f"{output} was not written."
        if not require_placed:
            note += " To exit 1 when there is no placement, add --require-placed."
        lines.append(note)
        if as_json:
            print(f"Warning: {printable(note)}", file=sys.stderr)
    show(document, lines, as_json)
    if require_placed and answer.status != "placed":
        raise typer.Exit(CHECK_FAILED)


def _settings(
    capacity: str | None,
    memory: list[str] | None,
    in_place: bool,
    shape: list[str] | None,
    scratch: list[str] | None,
    fuse_qdq: bool,
    encoding: str | None,
) -> "BuffersJob":
    from tilewright.allocator.formats.memories import memory_from_option
    from tilewright.allocator.formats.models.settings import scratch_from_options, shapes_from_options
    from tilewright.kinds.buffers.settings import BuffersJob

    memories = [memory_from_option(each) for each in memory] if memory else None
    shapes, sizes = shapes_from_options(shape or ()), scratch_from_options(scratch or ())
    return BuffersJob(capacity, 0, memories, in_place, shapes, sizes, encoding, fuse_qdq)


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
    fuse_qdq: FuseQdq = False,
    encoding: Encoding = None,
    as_json: AsJson = False,
) -> None:
    """Validate anyone's placement, and name each rule that it breaks. Exits 1 if it breaks any."""
    from tilewright.allocator.api import check_file
    from tilewright.allocator.formats.models.detection import ModelFile
    from tilewright.kinds.buffers.allocate import read

    file = read(_settings(capacity, memory, in_place, shape, scratch, fuse_qdq, encoding), buffers)
    for warning in file.warnings:
        warn(buffers, warning)
    if isinstance(file, ModelFile) and file.lacks_plan and placement is None:
        warn(buffers, "carries no plan, so this checks the one that the runtime would make.")

    def warn_if_new(warning: str) -> None:
        if warning not in file.warnings:
            warn(placement, warning)

    violations = check_file(file, placement, warn_if_new, encoding)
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
