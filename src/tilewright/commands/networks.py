"""The command for a whole network. Its options are a network job's settings."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from tilewright.commands.output import AsJson, show
from tilewright.commands.products import Threads, WordsPerLine, matrix_argument
from tilewright.errors import TilewrightError
from tilewright.formats.text import printable
from tilewright.pipeline.meter import MULTIPLY_ADDS, meter


def network(
    model: Annotated[Path, typer.Argument(help="A quantized .tflite model.")],
    input: Annotated[
        list[str] | None,
        typer.Argument(
            help="A file for each of its inputs, or {path: FILE, ...} with options.",
            show_default="seeded noise",
        ),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A folder for network.json and each layer's files.")
    ] = None,
    dumps: Annotated[
        str | None,
        typer.Option(
            help="A folder of a device's outputs, by operator: 7.npy, 008.hex, 9.raw. Or {path: DIR, ...}."
        ),
    ] = None,
    runtime: Annotated[
        str, typer.Option(help="Whose bits to give: tflite-micro or litert-reference.")
    ] = "tflite-micro",
    rounding: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OPERATOR=ROUNDING", help="In place of the runtime's, such as CONV_2D=single. Repeat it."
        ),
    ] = None,
    export: Annotated[
        list[str] | None, typer.Option(help="Write csv, hex or raw beside each .npy file.")
    ] = None,
    words_per_line: WordsPerLine = 1,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Golden data and costs for every layer of a model. If a device's dump is wrong, say how and exit 1."""
    from tilewright.kinds.network.api import parse_settings, run_directly
    from tilewright.kinds.network.sentences import describe

    roundings = dict(_rounding(text) for text in rounding or ())
    inputs, folder = list(map(matrix_argument, input or ())), matrix_argument(dumps)
    settings = parse_settings(
        inputs,
        folder,
        runtime=runtime,
        rounding=roundings,
        export=export or [],
        words_per_line=words_per_line,
    )
    with meter("network", MULTIPLY_ADDS) as progress:
        results = run_directly(settings, model, inputs, folder, output, threads, _warn, progress)
    lines = [
        *describe(results.document),
        *([f"Wrote network.json and the layers' files to {output}."] if output else []),
    ]
    rejection = results.rejection()
    if not (rejection and as_json):
        show(results.document, lines, as_json)
    if rejection:
        sys.stdout.flush()
        raise rejection


def _rounding(text: str) -> tuple[str, str]:
    operator, equals, name = text.partition("=")
    if not equals:
        raise TilewrightError(f"--rounding {text}: give an operator and a rounding, as in CONV_2D=single.")
    return operator, name


def _warn(warning: str) -> None:
    print(f"Warning: {printable(warning)}", file=sys.stderr, flush=True)
