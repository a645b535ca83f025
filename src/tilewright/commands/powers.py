"""The command for powers. Its options are a power job's settings."""

from typing import Annotated

import typer

from tilewright.commands.output import AsJson, show
from tilewright.commands.products import (
    Arithmetic,
    Check,
    Memory,
    Modulus,
    Output,
    Sparse,
    Threads,
    WordsPerLine,
    matrix_argument,
)


def power(
    matrix: Annotated[
        str, typer.Argument(help="A square matrix: a file, or its description as in the config.")
    ],
    power: Annotated[str, typer.Argument(help="From 0 to 2^64: a number, or a formula such as 10^18.")],
    output: Output = None,
    arithmetic: Arithmetic = None,
    modulus: Modulus = None,
    check: Check = "replay",
    sparse: Sparse = False,
    export: Annotated[
        list[str] | None, typer.Option(help="csv, hex or raw. --output is then a folder.")
    ] = None,
    words_per_line: WordsPerLine = 1,
    memory: Memory = "512MiB",
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Raise a matrix to a power exactly, and check every product with separate code.

    If it is stopped, the same command resumes from the checkpoints that it keeps beside the output.
    """
    from tilewright.arithmetic.systems import number_system
    from tilewright.kinds.power.report import finding
    from tilewright.kinds.power.settings import PowerJob
    from tilewright.kinds.product.direct import multiply_to_file, multiply_to_folder
    from tilewright.native.heap import keep_heap_small

    keep_heap_small()
    config = {"matrix": matrix_argument(matrix), "power": power, "arithmetic": arithmetic, "modulus": modulus}
    config |= {"check": check, "memory": memory, "export": export, "words_per_line": words_per_line}
    config |= {"result": "sparse" if sparse else None}
    answer = (multiply_to_folder if export else multiply_to_file)(config, output, threads, PowerJob)
    system = number_system(answer.arithmetic, answer.modulus)
    lines = [
        f"Wrote {answer.output}: {finding(answer.array_shape, system, answer.document)}.",
        f"Output root: {answer.output_root}",
        *(f"Warning: {warning}" for warning in answer.warnings),
    ]
    show(answer.document, lines, as_json)
