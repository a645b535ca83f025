"""Splitting a model: the search proposes designs, and each is written, planned and counted exactly."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tilewright.allocator.allocation import Allocation
from tilewright.allocator.formats.models.tflite.model import MOST_BUFFERS, TfliteModel, read_tflite
from tilewright.allocator.result import ArenaPlan, Split, SplitRegion
from tilewright.allocator.sentences import listing
from tilewright.allocator.solve import WORK_PER_SECOND, solve_within
from tilewright.allocator.solvers.limits import Clock, WorkLimit
from tilewright.allocator.strips.costs import Costs
from tilewright.allocator.strips.rewrite import rewrite
from tilewright.allocator.strips.rows import multiply_adds
from tilewright.allocator.strips.search import Design, Search, by_size, by_work_within
from tilewright.errors import TilewrightError, install_command
from tilewright.progress import Progress

_DEFAULT_EXTRA_WORK = 0.15
_MOST_TRIED = 4
_NARROWING_SHARE = 0.7
# How far above the truth the estimate of a design's arena may be, for each region.
_ESTIMATE_ERROR = 256
# Shares of the work that the time limit allows.
_SEARCH_SHARE, _PLAN_SHARE = 0.6, 0.1


@dataclass(frozen=True)
class _SplitModel(TfliteModel):
    """It always gets its plan, and is compared with the `original`."""

    original: TfliteModel

    def evaluate_plan(self, addresses: Sequence[int]) -> ArenaPlan:
        head, _ = self.heads(addresses)
        before, _ = self.original.heads(None)
        return ArenaPlan(True, before, head, None, self.original.whole_arena(before), self.whole_arena(head))


class _Planned(NamedTuple):
    """`arena` leaves out the state of any kernel that is not known."""

    model: TfliteModel
    answer: Allocation
    arena: int
    design: Design = Design()
    origins: list[int | None] | None = None


def split_model(model: TfliteModel, seconds: float, progress: Progress) -> tuple[TfliteModel, Allocation]:
    """The model to write, split or not, and its placement. A capacity is for the whole arena."""
    capacity = model.capacity
    if capacity is not None and model.footprint.unknown:
        raise TilewrightError(
            f"capacity: with split it is for the whole arena, and what {listing(model.footprint.unknown)} "
            "takes of that is not known. Leave the capacity out, to get the least arena."
        )
    splitter = _Splitter(replace(model, capacity=None), seconds, progress)
    best, reason = splitter.best(capacity)
    if capacity is not None and best.arena > capacity:
        cause = (
            f"The least whole arena that was found is {best.arena:,} bytes, over the capacity of "
            f"{capacity:,}. {reason or 'A larger max_extra_work or time_limit may find a smaller one.'}"
        )
        answer = replace(splitter.unsplit.answer, addresses=None, height=None, lower_bound=None, optimal=None)
        answer = replace(answer, status="unknown", reason=cause)
        return model, replace(answer, capacity=capacity, timed_out=splitter.clock.timed_out)
    plan = best.model.evaluate_plan(best.answer.addresses or ())
    answer = replace(best.answer, arena=plan, split=_summary(model, best, reason))
    return best.model, replace(answer, capacity=capacity, timed_out=splitter.clock.timed_out)


def as_split(original: TfliteModel, data: bytes, origins: Sequence[int | None]) -> TfliteModel:
    """The split model in `data`. Scratch that is stated for one operator goes to each of its copies."""
    model = read_tflite(data, "the split model", None, original.settings)
    stated = original.settings.scratch
    labels: dict[int | None, str] = {call.number: call.label for call in original.timeline.calls}
    # The operators of later subgraphs follow the main one's.
    numbers = [*origins, *range(len(original.file.subgraphs[0].operators), len(original.file.operators))]
    scratch = {name: size for name, size in stated.items() if "@" not in name}
    for call in model.timeline.calls:
        if (label := labels.get(numbers[call.number], "")) in stated:
            scratch[call.label] = stated[label]
    settings = replace(original.settings, scratch=scratch)
    return _SplitModel(model.file, model.indices, model.timeline, settings, None, original)


class _Splitter:
    def __init__(self, model: TfliteModel, seconds: float, progress: Progress) -> None:
        try:
            from tilewright.allocator.strips.writer import write_model
        except ModuleNotFoundError:
            raise TilewrightError(
                f"split: writing the model needs flatbuffers. Install it with `{install_command('split')}`."
            ) from None
        self._write, self._model = write_model, model
        self.clock = Clock(seconds, progress)
        answer = self._solve(model)
        plan = model.evaluate_plan(answer.addresses or ())
        self.unsplit = _Planned(model, answer, model.footprint.arena(plan.head_after))

    def best(self, capacity: int | None) -> tuple[_Planned, str | None]:
        """The best model and, if that is not split, why."""
        model, unsplit = self._model, self.unsplit
        if capacity is not None and unsplit.arena <= capacity:
            return unsplit, "It fits the capacity as it is."
        if model.obstacle:
            return unsplit, "No plan for it can be shown to be safe."
        allowed = model.settings.max_extra_work
        allowed = _DEFAULT_EXTRA_WORK if allowed is None else allowed
        limit = self._limit(_SEARCH_SHARE)
        costs = Costs(model, limit)
        search = Search(costs, int(allowed * sum(costs.work)))
        found = self._search(search, limit, capacity)
        if found is not unsplit:
            return found, None
        peak = max(range(len(costs.loads)), key=costs.loads.__getitem__, default=None)
        if peak is not None and not costs.can_split[peak]:
            return unsplit, f"Its peak is at {model.timeline.calls[peak].label}, which cannot run in strips."
        return (
            unsplit,
            f"No strips were found that shrink the whole arena with {100 * allowed:g}% more work at most.",
        )

    def _search(self, search: Search, limit: WorkLimit, capacity: int | None) -> _Planned:
        budget, tail = limit.left, self._model.footprint.tail
        # Narrowing down must leave some work for refining.
        limit.left = budget * _NARROWING_SHARE
        search.narrow_down()
        limit.left = max(limit.left, 0) + budget * (1 - _NARROWING_SHARE)
        search.refine(by_size)
        least = self.unsplit
        for design in search.ranked(by_size)[:_MOST_TRIED]:
            if tail + design.size - _ESTIMATE_ERROR * len(design.cuts) >= least.arena:
                break
            if (planned := self._plan(design)) and planned.arena < least.arena:
                least = planned
        if capacity is None or least.arena > capacity:
            return least
        room = capacity - tail
        limit.left = budget / 4
        search.explore(room - least.design.tail // 2)
        for _ in range(_MOST_TRIED):
            limit.left = budget / 4 / _MOST_TRIED
            search.refine(rank := by_work_within(room))
            design = search.ranked(rank)[0]
            if design.size > room or rank(design)[1:] >= rank(least.design)[1:]:
                break
            if (planned := self._plan(design)) and planned.arena <= capacity:
                return planned
            room = design.size - (planned.arena - capacity if planned else 1)
        return least

    def _plan(self, design: Design) -> _Planned | None:
        """None if the model would be too large, or would lose with the reference kernels."""
        original = self._model
        graph = rewrite(original.file, design.cuts)
        if len(original.problem.buffers) + 2 * len(graph.operators) > MOST_BUFFERS:
            return None
        model = as_split(original, self._write(original.file, graph), graph.origins)
        answer = self._solve(model)
        head, reference = model.heads(answer.addresses)
        if model.footprint.arena(reference) > original.footprint.arena(original.heads(None)[1]):
            return None
        return _Planned(model, answer, model.footprint.arena(head), design, graph.origins)

    def _solve(self, model: TfliteModel) -> Allocation:
        return solve_within(model.problem, self._limit(_PLAN_SHARE))

    def _limit(self, share: float) -> WorkLimit:
        return WorkLimit(self.clock, share * self.clock.seconds * WORK_PER_SECOND)


def _summary(original: TfliteModel, best: _Planned, reason: str | None) -> Split:
    old, new = original.file, best.model.file
    before, after = (sum(multiply_adds(file, each) for each in file.operators) for file in (old, new))
    return Split(
        regions=[
            SplitRegion(cut.region.first, cut.region.last, cut.region.axis, len(cut.stops))
            for cut in best.design.cuts
        ],
        reason=reason,
        extra_work=round((after - before) / before, 6) if before else 0.0,
        multiply_adds_before=before,
        multiply_adds_after=after,
        operators_before=len(old.operators),
        operators_after=len(new.operators),
        file_bytes_before=len(old.data),
        file_bytes_after=len(best.model.placed_bytes(best.answer.addresses or ())),
        new_operators=sorted({each.kind for each in new.operators} - {each.kind for each in old.operators}),
        origins=best.origins,
    )
