"""Commands for matrix products. Their options are a product job's settings."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tilewright.commands.output import AsJson, show
from tilewright.errors import VerificationError
from tilewright.formats.units import format_bytes, format_count, plural

if TYPE_CHECKING:
    from tilewright.kinds.product.direct import CheckedProduct

_MATRIX_HELP = "a matrix file, or its description as in the config: '{path: x.npy, zero_point: 128}'."
_FORMATS_HELP = "a .npy, .csv, .hex ($readmemh) or .raw file."

Left = Annotated[str, typer.Argument(help=f"M×K: {_MATRIX_HELP}")]
Right = Annotated[str, typer.Argument(help="K×N, likewise. Vectors and stacks go as in NumPy's matmul.")]
Output = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        help=f"The result: a .zarr folder, a sparse .npz or .mtx file, or {_FORMATS_HELP}",
        show_default="product.npy",
    ),
]
Arithmetic = Annotated[
    str | None, typer.Option(help="int32 or int64, which wrap, or exact.", show_default="int32")
]
Modulus = Annotated[str | None, typer.Option(help="Work modulo a number from 2 to 2^1024, such as 2^61-1.")]
Check = Annotated[str, typer.Option(help="replay recomputes every element; probabilistic is far quicker.")]
Sparse = Annotated[
    bool, typer.Option("--sparse", help="Work on entries alone. A .npz or .mtx file to write implies it.")
]
Bias = Annotated[str | None, typer.Option(help="A number to add, or a file with one for each column.")]
Requantize = Annotated[
    str | None, typer.Option(help="Scale the sums down: '{scale: 0.0042, zero_point: -3, dtype: int8}'.")
]
Export = Annotated[
    list[str] | None,
    typer.Option(help="csv, hex or raw. --output is then a folder, and hex and raw have the inputs too."),
]
WordsPerLine = Annotated[
    int, typer.Option(min=1, help="Values on each line of hex, the first in the low bits.")
]
Memory = Annotated[str, typer.Option(help="The memory budget, from 16MiB.")]
Threads = Annotated[int | None, typer.Option(min=1, help="Threads to use.", show_default="all cores")]


def multiply(
    left: Left,
    right: Right,
    output: Output = None,
    arithmetic: Arithmetic = None,
    modulus: Modulus = None,
    check: Check = "replay",
    sparse: Sparse = False,
    bias: Bias = None,
    requantize: Requantize = None,
    export: Export = None,
    words_per_line: WordsPerLine = 1,
    memory: Memory = "512MiB",
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Multiply two matrices exactly, and check the result with separate code.

    If it is stopped, the same command resumes from the checkpoints that it keeps beside the output.
    """
    from tilewright.kinds.product.direct import multiply_to_file, multiply_to_folder

    config = _config(sparse, left=left, right=right, bias=bias, requantize=requantize)
    config |= {"arithmetic": arithmetic, "modulus": modulus, "check": check, "memory": memory}
    config |= {"export": export, "words_per_line": words_per_line}
    answer = (multiply_to_folder if export else multiply_to_file)(config, output, threads)
    _show(answer, f"Wrote {answer.output}", as_json)


def plan(
    left: Left,
    right: Right,
    output: Output = None,
    arithmetic: Arithmetic = None,
    modulus: Modulus = None,
    check: Check = "replay",
    sparse: Sparse = False,
    bias: Bias = None,
    requantize: Requantize = None,
    export: Export = None,
    words_per_line: WordsPerLine = 1,
    memory: Memory = "512MiB",
    threads: Threads = None,
    shards: Annotated[str, typer.Option(help="The jobs that share each pass on a cluster, or auto.")] = "1",
    as_json: AsJson = False,
) -> None:
    """Say what a product will cost, from its inputs' headers. Nothing is written.

    It assumes that values fill their type.
    """
    from tilewright.kinds.product.direct import plan_product

    config = _config(sparse, left=left, right=right, bias=bias, requantize=requantize)
    config |= {"arithmetic": arithmetic, "modulus": modulus, "check": check, "memory": memory}
    config |= {
        "export": export,
        "words_per_line": words_per_line,
        "shards": int(shards) if shards.isdecimal() else shards,
    }
    cost = plan_product(config, output, threads)
    lines = [
        f"{'×'.join(f'{side:,}' for side in cost.shape)} in {cost.shards:,} shard{'s' * (cost.shards > 1)}:",
        f"  Multiply-adds      {format_count(cost.multiply_adds)}",
        f"  For the check      {format_count(cost.check_multiply_adds)}",
        f"  Read               {format_bytes(cost.bytes_read)}",
        f"  Written            {format_bytes(cost.bytes_written)}, in {cost.files:,} files",
        f"  Memory of a shard  {format_bytes(cost.shard_memory_bytes)}",
        f"  Core-hours         {cost.core_hours:.3g}, at this machine's rate",
        f"  Suggested shards   {cost.suggested_shards:,}",
    ]
    show(asdict(cost), lines, as_json)


def verify(
    left: Left,
    right: Right,
    claimed: Annotated[str, typer.Argument(help="M×N: the product to check.")],
    arithmetic: Arithmetic = None,
    modulus: Modulus = None,
    check: Check = "replay",
    sparse: Sparse = False,
    bias: Bias = None,
    requantize: Requantize = None,
    words_per_line: WordsPerLine = 1,
    diff: Annotated[Path | None, typer.Option(help=f"Write claimed − expected: {_FORMATS_HELP}")] = None,
    memory: Memory = "512MiB",
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Check someone else's product. If it is wrong, say how and exit 1."""
    from tilewright.kinds.product.direct import verify_claim

    config = _config(sparse, left=left, right=right, claimed=claimed, bias=bias, requantize=requantize)
    config |= {"arithmetic": arithmetic, "modulus": modulus, "check": check, "memory": memory}
    answer = verify_claim(config | {"words_per_line": words_per_line}, diff, threads)
    if answer.message is not None:
        raise VerificationError("\n".join([answer.message, *_remarks(answer)]), **answer.document)
    _show(answer, f"{claimed} is the product", as_json)


def matrix_argument(text: str | None) -> Any:
    """Text in braces is YAML, unless a file has that name."""
    from tilewright.pipeline.config.files import parse_yaml

    return parse_yaml(text, text)[0] if text and text[0] == "{" and not os.path.exists(text) else text  # noqa: PTH110


def _config(sparse: bool, **given: str | None) -> dict[str, Any]:
    config = {key: matrix_argument(text) for key, text in given.items()}
    return config | {"result": "sparse" if sparse else None}


def _show(answer: "CheckedProduct", outcome: str, as_json: bool) -> None:
    from tilewright.arithmetic.systems import INT32, number_system
    from tilewright.replay.wording import assurance

    document = answer.document
    system = number_system(document.get("arithmetic"), document.get("modulus"))
    sides = [f"{side:,}" for side in answer.array_shape]
    size = "×".join(sides) if len(sides) > 1 else f"a vector of {sides[0]}" if sides else "one number"
    size += "" if answer.entries is None else f" with {plural(answer.entries, 'entry', 'entries')}"
    lines = [
        f"{outcome}: {size}{'' if system == INT32 else ' ' + system.wording}, {assurance(document)}.",
        f"Output root: {answer.output_root}",
        *_remarks(answer),
    ]
    show(document, lines, as_json)


def _remarks(answer: "CheckedProduct") -> list[str]:
    difference = [f"Wrote claimed − expected to {answer.diff}."] if answer.diff else []
    return [*difference, *(f"Warning: {warning}" for warning in answer.warnings)]
