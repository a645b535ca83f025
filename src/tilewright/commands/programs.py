"""Commands for spatial programs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tilewright.commands.output import AsJson, show, warn
from tilewright.errors import TilewrightError
from tilewright.files import atomic_write, check_output
from tilewright.formats.units import format_energy, plural
from tilewright.pipeline.meter import INSTRUCTIONS, meter
from tilewright.urls.url import real_path

if TYPE_CHECKING:
    from numpy.typing import NDArray


_MOST_WORDS = 16

ProgramFile = Annotated[Path, typer.Argument(help="A program file, gzipped or not.")]


def score(
    program: ProgramFile,
    profile: Annotated[
        bool, typer.Option("--profile", help="With --json, print profile.json instead.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Price a serial or many-core program in energy and cycles, and show where they go."""
    from tilewright.kinds.spatial.views import ranking, view_of
    from tilewright.spatial.api import load_program, score_program

    result = score_program(load_program(program))
    totals, breakdown = result.document(), result.profile.document()
    energy, view = totals["energy_fj"], view_of(totals, breakdown)
    cycles = f"unknown. {totals['reason']}" if totals["cycles"] is None else f"{totals['cycles']:,}"
    lines = [
        f"Energy       {energy:,} fJ ({format_energy(energy)})",
        f"Lower bound  {breakdown['lower_bound_fj']:,} fJ, for any {result.bound_scope}",
        f"Cycles       {cycles}",
        *view.core_lines(),
        f"Memory       {totals['peak_allocated_scratch_bytes']:,} bytes",
        f"Tape         {totals['input_tape_words']:,} words in, {totals['output_tape_words']:,} out",
        *ranking("Dearest regions", breakdown, "regions", "name"),
        *view.ranking_lines(),
    ]
    show(breakdown if profile else totals, lines, as_json)


def execute(
    program: ProgramFile,
    tape: Annotated[Path | None, typer.Argument(help="The input words as .npy, if it reads any.")] = None,
    labels: Annotated[Path | None, typer.Option(help="The expected words as .npy; reports accuracy.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .npy file for the words sent.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compile a spatial program to native code, and run it on a tape."""
    from tilewright.spatial.api import load_program
    from tilewright.spatial.run.api import load_tape
    from tilewright.spatial.run.execute import execute as execute_program
    from tilewright.spatial.run.tape import measure_accuracy, read_labels

    check_output(output, program, tape, labels, suffixes=(".npy",))
    loaded = load_program(program)
    words, name = load_tape(loaded, tape)
    expected = None if labels is None else read_labels(labels)
    with meter("execute", INSTRUCTIONS) as progress:
        sent = execute_program(loaded, words, name, progress=progress).output
    result: dict[str, Any] = {"input_words": len(words), "output_words": len(sent)}
    lines = [f"Read {len(words):,} words and sent {len(sent):,}."]
    if output is None:
        result["output"] = sent.tolist()
        more = " ... (--output saves them all)" if len(sent) > _MOST_WORDS else ""
        lines.append(f"As unsigned integers: {' '.join(map(str, sent[:_MOST_WORDS]))}{more}")
    else:
        lines.append(_save(output, sent))
    if expected is not None:
        result |= measure_accuracy(sent, expected, str(labels))
        lines.append(f"{result['correct']:,} of {len(expected):,} are correct.")
    show(result, lines, as_json)


def tape(
    files: Annotated[
        list[Path],
        typer.Argument(help="MNIST as an .npz, or as IDX images and labels; or a product's left and right."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="A .npy file for the tape.")] = Path(
        "tape.npy"
    ),
    labels: Annotated[Path, typer.Option(help="A .npy file for the draw's test labels.")] = Path(
        "labels.npy"
    ),
    seed: Annotated[int, typer.Option(min=0, help="The seed of the draw.")] = 20261201,
    size: Annotated[int, typer.Option(min=1, help="Resize the images to SIZE×SIZE.")] = 3,
    train: Annotated[int, typer.Option(min=1, help="Training examples.")] = 1000,
    test: Annotated[int, typer.Option(min=1, help="Test examples.")] = 1000,
    program: Annotated[
        Path | None, typer.Option(help="A lowered product; the files are its operands.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Build an input tape: a draw from MNIST with its test labels, or a lowered product's operands."""
    from tilewright.spatial.api import load_program
    from tilewright.spatial.build.tape_order import product_tape
    from tilewright.spatial.run.tape import mnist_draw

    if len(files) > 2 or (program is not None and len(files) != 2):
        raise TilewrightError("Give an .npz, or IDX images and labels, or with --program two matrices.")
    check_output(output, *files, program, suffixes=(".npy",))
    if program is not None:
        words = product_tape(load_program(program), _operand(files[0]), _operand(files[1]))
        show({"tape": str(output), "words": len(words)}, [_save(output, words)], as_json)
        return
    check_output(labels, *files, suffixes=(".npy",))
    if real_path(labels) == real_path(output):
        raise TilewrightError(f"{output}: cannot hold both the tape and the labels. Name two files.")
    label_file = files[1] if files[1:] else None
    words, answers = mnist_draw(files[0], label_file, seed=seed, size=size, train=train, test=test)
    lines = [_save(output, words), _save(labels, answers)]
    show({"tape": str(output), "words": len(words), "labels": str(labels)}, lines, as_json)


def _operand(path: Path) -> "NDArray[Any]":
    from tilewright.arithmetic.validation import SystemValidator
    from tilewright.formats.matrices.matrix import AMPLE_MEMORY, open_matrix
    from tilewright.formats.matrices.source import MatrixSource
    from tilewright.formats.npy import gather

    with open_matrix(MatrixSource(str(path)), None, AMPLE_MEMORY, SystemValidator()) as stream:
        values = gather(stream.array_shape, stream.pieces)
    for note in stream.notes:
        warn(path, note)
    return values


def _save(path: Path, words: "NDArray[Any]") -> str:
    import numpy as np

    with atomic_write(path) as file:
        np.save(file, words)
    return f"Wrote {plural(len(words), 'word')} to {path}."
