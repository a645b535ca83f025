"""The verdict and the report section of a buffers job."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from tilewright.allocator.formats.sources import read_buffers
from tilewright.allocator.result import Allocation
from tilewright.kinds.buffers.picture import memory_picture
from tilewright.kinds.buffers.settings import BuffersJob
from tilewright.pipeline.outcome import Outcome
from tilewright.report.entry import Detail, Part, Verdict

_FIGURES = ("height", "lower_bound", "shortfall_bytes", "timed_out")


def summarize(outcome: Outcome[BuffersJob]) -> Verdict:
    if not (allocation := outcome.document("allocation.json")):
        return Verdict()
    return Verdict(
        findings=[_finding(allocation)],
        figures={"allocation": allocation["status"], **{name: allocation[name] for name in _FIGURES}},
        result=outcome.first_of("placed.csv", "placed.json", "allocation.json"),
        attention=allocation["status"] != "placed",
    )


def illustrate(outcome: Outcome[BuffersJob], detail: Detail) -> Iterator[Part]:
    if outcome.has("allocation.json"):
        allocation = Allocation.from_document(outcome.document("allocation.json"))
        yield from allocation.describe()
        if file := outcome.read_input("buffers", partial(read_buffers, capacity=outcome.settings.capacity)):
            tooltips = detail.spend(len(file.problem.buffers))
            if picture := memory_picture(file.problem, allocation, tooltips):
                yield picture


def _finding(allocation: dict[str, Any]) -> str:
    if allocation["status"] == "placed":
        return f"placed, height {allocation['height']:,}" + (
            " (least possible)" if allocation["optimal"] else ""
        )
    if allocation["shortfall_bytes"] is not None:
        return f"infeasible, {allocation['shortfall_bytes']:,} bytes short"
    if allocation["shortfall_bounds"]:
        return "infeasible, {:,} to {:,} bytes short".format(*allocation["shortfall_bounds"])
    return "infeasible" if allocation["status"] == "infeasible" else "unknown within the time limit"
