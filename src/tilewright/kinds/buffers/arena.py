"""What the report shows of a TFLite Micro model's arena."""

from collections.abc import Iterator

from tilewright.allocator.formats.sources import BufferFile
from tilewright.allocator.result import ArenaPlan, Measurement
from tilewright.allocator.sentences import describe_measurement
from tilewright.formats.units import format_bytes
from tilewright.kinds.buffers.settings import BuffersJob
from tilewright.pipeline.outcome import Outcome
from tilewright.report.drawing import Bars
from tilewright.report.entry import Measured, Part


def solved_file(outcome: Outcome[BuffersJob], file: BufferFile) -> BufferFile:
    """The file whose buffers were placed: the job's input, unless that was split."""
    if not (origins := _origins(outcome)):
        return file
    from tilewright.allocator.formats.models.tflite.model import TfliteModel
    from tilewright.allocator.strips.split import as_split

    assert isinstance(file, TfliteModel)
    return as_split(file, (outcome.folder / file.placed_name).read_bytes(), origins)


def arena_findings(outcome: Outcome[BuffersJob]) -> list[str]:
    if not (plan := _plan(outcome)):
        return []
    if _origins(outcome):
        work = outcome.document("allocation.json")["split"]["extra_work"]
        part, before, after = _parts(plan)[-1]
        return [f"split, {part} {before:,} to {after:,}, {max(work, 0):.1%} more work"]
    return [f"arena head {plan.head_before:,} to {plan.head_after:,}" if plan.written else "model unchanged"]


def arena_parts(outcome: Outcome[BuffersJob]) -> Iterator[Part]:
    if (plan := _plan(outcome)) and plan.written:
        for part, before, after in _parts(plan):
            sizes = (("without the plan", "before", before), ("with it", "after", after))
            yield Bars(
                f"The {part}", [(name, [(style, size, format_bytes(size))]) for name, style, size in sizes]
            )
    for metrics in outcome.metrics("allocate"):
        if found := metrics.get("measured"):
            measured = found if isinstance(found, str) else Measurement(**found)
            yield Measured([describe_measurement(measured, plan, is_split=bool(_origins(outcome)))])


def _parts(plan: ArenaPlan) -> list[tuple[str, int, int]]:
    head = ("head of the arena", plan.head_before, plan.head_after)
    if plan.total_before and plan.total_after:
        return [head, ("whole arena", plan.total_before, plan.total_after)]
    return [head]


def _origins(outcome: Outcome[BuffersJob]) -> list[int | None]:
    return outcome.document("allocation.json").get("split", {}).get("origins") or []


def _plan(outcome: Outcome[BuffersJob]) -> ArenaPlan | None:
    fields = outcome.document("allocation.json").get("arena")
    return ArenaPlan(**fields) if fields else None
