"""The verdict and the report section of a buffers job."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from tilewright.allocator.allocation import Allocation
from tilewright.kinds.buffers.allocate import read
from tilewright.kinds.buffers.arena import arena_findings, arena_parts, solved_file
from tilewright.kinds.buffers.picture import memory_pictures
from tilewright.kinds.buffers.settings import BuffersJob
from tilewright.kinds.buffers.tables import tables
from tilewright.pipeline.outcome import Outcome
from tilewright.report.entry import Detail, Part, Verdict

_FIGURES = ("height", "lower_bound", "cost", "shortfall_bytes", "timed_out")


def summarize(outcome: Outcome[BuffersJob]) -> Verdict:
    if not (allocation := outcome.document("allocation.json")):
        return Verdict()
    return Verdict(
        findings=[_finding(allocation, outcome.settings.split), *arena_findings(outcome)],
        warnings=allocation.get("warnings", []),
        figures={"allocation": allocation["status"], **{name: allocation.get(name) for name in _FIGURES}},
        result=outcome.first_of("placed.tflite", "placed.csv", "placed.json", "allocation.json"),
        attention=allocation["status"] != "placed",
    )


def illustrate(outcome: Outcome[BuffersJob], detail: Detail) -> Iterator[Part]:
    if outcome.has("allocation.json") and (
        file := outcome.read_input("buffers", partial(read, outcome.settings))
    ):
        file = solved_file(outcome, file)
        allocation = Allocation.from_document(outcome.document("allocation.json"), file.problem)
        # The heading already gives a shortfall, which is the first sentence.
        has_shortfall = allocation.shortfall_bytes is not None or allocation.shortfall_bounds
        yield from allocation.describe()[1 if has_shortfall else 0 :]
        yield from arena_parts(outcome)
        one_by_one = detail.spend(len(file.problem.buffers))
        yield from memory_pictures(file, allocation, one_by_one)
        if not one_by_one:
            yield "The page has too many buffers for these to be labelled and searched."
        yield from tables(file, allocation, detail)


def _finding(allocation: dict[str, Any], is_split: bool) -> str:
    if allocation["status"] == "placed":
        measure = "cost" if allocation["lower_bound"] is None else "height"
        least = " (least possible)" if allocation["optimal"] else ""
        return f"placed, {measure} {allocation[measure]:,}{least}"
    if allocation["shortfall_bytes"] is not None:
        return f"infeasible, {allocation['shortfall_bytes']:,} bytes short"
    if allocation["shortfall_bounds"]:
        return "infeasible, {:,} to {:,} bytes short".format(*allocation["shortfall_bounds"])
    if allocation["status"] == "infeasible":
        return "infeasible"
    if is_split:
        return f"no strips were found that fit {allocation['capacity']:,} bytes"
    return "unknown within the time limit" if allocation["timed_out"] else "unknown"
