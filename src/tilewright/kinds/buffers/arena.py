"""What the report shows of a TFLite Micro model's arena."""

from collections.abc import Iterator

from tilewright.allocator.result import ArenaPlan, Measurement
from tilewright.allocator.sentences import describe_measurement
from tilewright.formats.units import format_bytes
from tilewright.kinds.buffers.settings import BuffersJob
from tilewright.pipeline.outcome import Outcome
from tilewright.report.drawing import Bars
from tilewright.report.entry import Measured, Part


def arena_findings(outcome: Outcome[BuffersJob]) -> list[str]:
    if not (plan := _plan(outcome)):
        return []
    return [f"arena head {plan.head_before:,} to {plan.head_after:,}" if plan.written else "model unchanged"]


def arena_parts(outcome: Outcome[BuffersJob]) -> Iterator[Part]:
    if (plan := _plan(outcome)) and plan.written:
        heads = (("without the plan", "before", plan.head_before), ("with it", "after", plan.head_after))
        yield Bars(
            "The head of the arena",
            [(name, [(style, size, format_bytes(size))]) for name, style, size in heads],
        )
    for metrics in outcome.metrics("allocate"):
        if found := metrics.get("measured"):
            yield Measured([describe_measurement(found if isinstance(found, str) else Measurement(**found))])


def _plan(outcome: Outcome[BuffersJob]) -> ArenaPlan | None:
    fields = outcome.document("allocation.json").get("arena")
    return ArenaPlan(**fields) if fields else None
