"""The verdict on a product, and pictures of its blocks, its memory and a claim's wrong elements."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from tilewright.arithmetic.systems import INT32
from tilewright.formats.npy import shape_text
from tilewright.formats.units import format_bytes, plural
from tilewright.kinds.product.record import Record
from tilewright.kinds.spatial import report as spatial
from tilewright.pipeline.outcome import Outcome
from tilewright.replay.wording import assurance, saturation, saturation_warning, wrap_warning
from tilewright.report.drawing import Bars, Box, Picture, Table
from tilewright.report.entry import Detail, Measured, Part, Verdict

_MAX_DRAWN_PER_SIDE = 64
_REPLAY_FIGURES = ("output_root", "verified", "overflow", "wrapped", "method")
# A cell's style and its legend, by the least share of its elements that are wrong.
_SHADES = {
    1: ("heat0", "all wrong"),
    0.25: ("heat2", "a quarter or more wrong"),
    0: ("heat3", "under a quarter wrong"),
}


def summarize(outcome: Outcome[Any]) -> Verdict:
    if not outcome.has("manifest.json"):
        return Verdict()
    record, replay = Record.from_document(outcome.document("manifest.json")), outcome.document("replay.json")
    on_chip = spatial.summarize(outcome)
    return Verdict(
        findings=[*_findings(outcome, record), *on_chip.findings],
        warnings=[*warnings_of(record, replay), *on_chip.warnings],
        figures=figures_of(record, replay) | on_chip.figures,
        result=outcome.first_of(*outcome.settings.matrix_results),
        attention=on_chip.attention,
        stage_titles=_stage_titles(outcome),
    )


def figures_of(record: Record, check: dict[str, Any]) -> dict[str, Any]:
    """The summary's columns. `check` is replay.json or power.json."""
    figures = {"shape": list(record.product_shape), "arithmetic": record.system.name}
    return figures | {name: check.get(name) for name in _REPLAY_FIGURES}


def _stage_titles(outcome: Outcome[Any]) -> dict[str, str]:
    return {"replay": "the check"} if outcome.settings.method == "probabilistic" else {}


def warnings_of(record: Record, replay: dict[str, Any]) -> list[str]:
    return [*record.warnings(), *filter(None, [wrap_warning(replay), saturation_warning(replay)])]


def _findings(outcome: Outcome[Any], record: Record) -> Iterator[str]:
    replay, count = outcome.document("replay.json"), record.stacking.count
    size = f"{count:,} products of " * (count > 1) + shape_text(record.product_shape)
    system = "" if record.system == INT32 else f" {record.system.wording}"
    checked = "passed a probabilistic check" if replay.get("method") == "probabilistic" else "verified"
    if replay.get("verified"):
        yield f"{size}{system} {checked}{worded_entries(replay.get('entries'))}"
    elif outcome.has("gemm.json") and not replay:
        yield f"{size}{system} computed and unchecked"


def worded_entries(count: int | None) -> str:
    """To follow a shape or a verdict. A dense matrix has no count."""
    return "" if count is None else f", {plural(count, 'entry', 'entries')}"


def illustrate(outcome: Outcome[Any], detail: Detail) -> Iterator[Part]:
    replay = outcome.document("replay.json")
    if outcome.has("manifest.json"):
        record = Record.from_document(outcome.document("manifest.json"))
        if replay.get("verified"):
            yield from _describe_result(record, replay)
        elif cells := (replay.get("diagnosis") or {}).get("map"):
            yield _wrong_elements(cells, record.stacking.stacked_shape)
        yield Measured([inputs_table(outcome, record)])
    if plan := outcome.document("plan.json"):
        picture = _sparse_blocks(plan) if plan["schedule"] == "sparse" else _blocks(plan)
        yield picture if plan["block_count"] > 1 else f"{picture.title}."
    yield Measured(list(memory_parts(outcome, ("manifest", "gemm", "replay"))))
    yield from spatial.illustrate(outcome, detail)


def _describe_result(record: Record, replay: dict[str, Any]) -> Iterator[str]:
    """What a warning says is neither repeated nor softened."""
    yield f"Taken {record.system.wording}; {assurance(replay)}."
    if not saturation_warning(replay):
        if replay.get("wrapped") is False:
            yield "Nothing wrapped: the sums are the true integers."
        if "saturated" in replay:
            yield saturation(replay)
    if "requantized_root" in replay:
        yield f"Root of the requantized values: {replay['requantized_root']}"
        yield f"Output root, of the sums: {replay['output_root']}"
    else:
        yield f"Output root: {replay['output_root']}"


def _wrong_elements(cells: dict[str, Any], shape: tuple[int, int]) -> Picture:
    (rows, columns), tall, wide = shape, cells["cell_rows"], cells["cell_columns"]
    title = "Where the claim is wrong" + f", in cells of {tall:,}×{wide:,}" * (tall * wide > 1)
    picture = _matrix_picture(title, rows, columns)
    boxes: dict[float, list[Box]] = defaultdict(list)
    for top, counts in zip(range(0, rows, tall), cells["counts"], strict=False):
        for left, count in zip(range(0, columns, wide), counts, strict=False):
            right, bottom = min(columns, left + wide), min(rows, top + tall)
            if share := count / ((right - left) * (bottom - top)):
                boxes[next(least for least in _SHADES if share >= least)].append((left, right, top, bottom))
    for least, (style, legend) in _SHADES.items():
        if least in boxes:
            picture.boxes(style, boxes[least])
            picture.legend[style] = legend
    return _with_axes(picture, rows, columns)


def _matrix_picture(title: str, rows: int, columns: int) -> Picture:
    return Picture(title, (0, columns), (rows, 0), 320, min(240, max(80, 320 * rows / columns)))


def _with_axes(picture: Picture, rows: int, columns: int) -> Picture:
    picture.axes("column", [(0, "0"), (columns, f"{columns:,}")], "row", [(0, "0"), (rows, f"{rows:,}")])
    return picture


def inputs_table(outcome: Outcome[Any], record: Record) -> Table:
    """Renaming a file changes no result, so its name is among what may differ between runs."""
    job = outcome.job
    origins = {key: str(path) for key, path in job.paths.items()}
    origins |= {key: f"job {edge.job}" for key, edge in job.edges.items()}
    for key, options in outcome.settings.sources.items():
        if key in origins and isinstance(options, dict) and options.get("transpose"):
            origins[key] += ", transposed"
    rows = [
        (
            key,
            origins.get(key) or origins.get("image", "the config"),
            shape_text(stored.shape) + worded_entries(stored.entries),
            stored.root[:12],
        )
        for key, stored in record.inputs.items()
    ]
    return Table("Inputs", ("Input", "Read from", "Shape", "Digest"), rows)


def memory_parts(outcome: Outcome[Any], stages: tuple[str, ...]) -> Iterator[Part]:
    plan = outcome.document("plan.json")
    sizes = [("budget", "before", plan.get("memory", outcome.settings.memory))]
    if plan:
        sizes.append(("planned for gemm, at most", "bound", plan["certified_peak_bytes"]))
    times = []
    for stage in stages:
        if runs := outcome.metrics(stage):
            stage = _stage_titles(outcome).get(stage, stage)
            sizes.append((f"{stage}, measured", "after", max(run["peak_rss_bytes"] for run in runs)))
            times.append(f"{stage} {sum(run['seconds'] for run in runs):,.1f} s")
    if times:
        yield Bars("Memory", [(label, [(style, size, format_bytes(size))]) for label, style, size in sizes])
        yield (
            "The budget covers a stage's data. Measured memory also includes a base, for Python, its "
            "libraries and the compiled code. That is what the same stage takes on a 1×1×1 job: roughly "
            f"100 MiB for one that multiplies. Measured times: {', '.join(times)}."
        )


def _sparse_blocks(plan: dict[str, Any]) -> Picture:
    (rows, _, columns), starts = plan["shape"], plan["block_starts"]
    title = f"Block plan: {plural(len(starts), 'block')} of whole rows, for {plural(plan['terms'], 'term')}"
    picture = _matrix_picture(title, rows, columns)
    if (step := math.ceil(len(starts) / _MAX_DRAWN_PER_SIDE)) > 1:
        picture.title += f"; each box stands for {step} blocks"
    picture.boxes("block", ((0, columns, top, bottom) for top, bottom in pairwise([*starts[::step], rows])))
    return _with_axes(picture, rows, columns)


def _blocks(plan: dict[str, Any]) -> Picture:
    rows, _, columns = plan["shape"]
    tall, wide = plan["block_rows"], plan["block_columns"]
    blocks = plural(plan["block_count"], "block")
    title = f"Block plan: {blocks} of up to {tall:,}×{wide:,}, {plan['schedule']} schedule"
    picture = _matrix_picture(title, rows, columns)
    row_step, column_step = (
        size * math.ceil(whole / size / _MAX_DRAWN_PER_SIDE)
        for whole, size in ((rows, tall), (columns, wide))
    )
    if (row_step, column_step) != (tall, wide):
        picture.title += f"; each box stands for {row_step // tall}×{column_step // wide} blocks"
    if is_symmetric := plan.get("symmetric") and tall < rows:
        picture.title += "; the rest is their mirror image"
    picture.boxes(
        "block",
        (
            (left, min(columns, left + column_step), top, min(rows, top + row_step))
            for top in range(0, rows, row_step)
            for left in range(top if is_symmetric else 0, columns, column_step)
        ),
    )
    return _with_axes(picture, rows, columns)
