"""The verdict on a power, and a table of the products that made it."""

from collections.abc import Iterator, Sequence
from typing import Any

from tilewright.arithmetic.systems import INT32, NumberSystem
from tilewright.formats.npy import shape_text
from tilewright.formats.units import plural
from tilewright.kinds.product.record import Record
from tilewright.kinds.product.report import figures_of, inputs_table, memory_parts, worded_entries
from tilewright.pipeline.outcome import Outcome
from tilewright.replay.wording import wrap_warning
from tilewright.report.drawing import Table
from tilewright.report.entry import Detail, Measured, Part, Verdict

_MOST_SHOWN = 12


def summarize(outcome: Outcome[Any]) -> Verdict:
    if not outcome.has("manifest.json"):
        return Verdict()
    record, power = Record.from_document(outcome.document("manifest.json")), outcome.document("power.json")
    return Verdict(
        findings=[finding(record.stacking.shape, record.system, power)] if power else [],
        warnings=warnings_of(record, power),
        figures=figures_of(record, power),
        result=outcome.first_of(*outcome.settings.matrix_results),
    )


def finding(shape: Sequence[int], system: NumberSystem, power: dict[str, Any]) -> str:
    count = len(power["products"])
    checked = "passed a probabilistic check" if power["method"] == "probabilistic" else "verified"
    products = f"{plural(count, 'product')} {checked}" if count else "which takes no product"
    entries = worded_entries(power.get("entries"))
    taken = "" if system == INT32 else f" {system.wording}"
    return f"{shape_text(shape)} to the power {power['power']:,}{taken}, {products}{entries}"


def warnings_of(record: Record, power: dict[str, Any]) -> list[str]:
    if warning := wrap_warning(power):
        warning = warning.replace(":", f", first in the power {power['first_wrapped']['power']:,}:", 1)
    return [*record.warnings(), *filter(None, [warning])]


def illustrate(outcome: Outcome[Any], detail: Detail) -> Iterator[Part]:
    if power := outcome.document("power.json"):
        yield f"Output root: {power['output_root']}"
        if power["products"]:
            yield _products(power["products"])
    if outcome.has("manifest.json"):
        record = Record.from_document(outcome.document("manifest.json"))
        yield Measured([inputs_table(outcome, record), *memory_parts(outcome, ("manifest", "power"))])


def _products(products: list[dict[str, Any]]) -> Table:
    extra = [key for key in ("entries", "bits", "wrapped") if key in products[0]]

    def row(product: dict[str, Any]) -> list[str]:
        power = product["power"]
        cells = (("no", "yes")[product[key]] if key == "wrapped" else f"{product[key]:,}" for key in extra)
        factors = f"{power - 1:,} and 1" if power % 2 else f"{power // 2:,}, squared"
        return [f"{power:,}", factors, *cells]

    return Table("Products", ("Power", "From", *map(str.title, extra)), list(map(row, products)), _MOST_SHOWN)
