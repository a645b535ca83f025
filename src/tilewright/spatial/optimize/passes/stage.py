"""Stage reused data near the core, tiling and reordering loops so that there is more to reuse.

Bands are taken from the inside out, so a copy into one buffer can be fed from a larger one. The search
climbs from the nesting as written, one loop at a time. It counts its estimates, never seconds.
"""

from collections.abc import Sequence
from functools import cache, reduce
from math import prod
from typing import NamedTuple

from tilewright.spatial.optimize.budget import Budget
from tilewright.spatial.optimize.draft import Draft, FreshNames, NodePath, splice
from tilewright.spatial.optimize.heat import EnergyModel, StagingBuffer
from tilewright.spatial.optimize.layout import ArrayLayout, share
from tilewright.spatial.optimize.passes.bands import Band, Nesting, count_rounds, loops_of_band
from tilewright.spatial.optimize.passes.staging import Stream, box_of, find_streams, rebuild
from tilewright.spatial.program.nodes import Loop, Node, measure

_MOST_HEIGHTS = 6
_MOST_BANDS = 32
_MOST_STREAMS = 32
_MOST_ESTIMATES = 1500
_SWEEPS = 2
# A band is searched if it has this share of all instructions. A change must save this share of the energy.
_LEAST_SHARE = 1e-4
_LEAST_GAIN = 1e-6
# The work of laying out one node, of an estimate, and of considering one stream at one depth.
SHARE_MICROSECONDS = 70
_ESTIMATE_MICROSECONDS = 80
_CHOICE_MICROSECONDS = 3


class _Staging(NamedTuple):
    nesting: Nesting
    depths: dict[Stream, int]
    buffers: tuple[StagingBuffer, ...]


def stage_reused_data(layout: ArrayLayout, pin_rounds: bool, budget: Budget) -> ArrayLayout:
    """With `pin_rounds`, outermost loops that write the same words in every iteration stay in place."""
    for height in range(1, _MOST_HEIGHTS + 1):
        if (bands := _find_bands(layout.body, height, pin_rounds)) and budget.allows_more():
            layout = _stage_bands(layout, bands, budget)
    return layout


def _stage_bands(layout: ArrayLayout, bands: dict[NodePath, Band], budget: Budget) -> ArrayLayout:
    """Each band's best choice depends on the cells that the others take, so they choose in turns."""
    heat = EnergyModel.of(layout)
    choices = {path: _Staging(band.as_written, {}, ()) for path, band in bands.items()}
    for _ in range(min(_SWEEPS, len(bands))):
        for path, band in bands.items():
            others = [choice.buffers for other, choice in choices.items() if other != path]
            search = _StagingSearch(band, reduce(EnergyModel.with_band, others, heat), budget)
            choices[path] = search.climb(choices[path].nesting)
    body, names = layout.body, FreshNames(layout.body)
    # From the end, so that new nodes do not shift the paths still to come.
    for path in sorted(bands, reverse=True):
        if choices[path].depths:
            body = splice(body, path, rebuild(bands[path], *choices[path][:2], names))
    if body is layout.body:
        return layout
    budget.spend(SHARE_MICROSECONDS * measure(body).nodes)
    return share(body)


def _find_bands(body: Draft, height: int, pin_rounds: bool) -> dict[NodePath, Band]:
    """The bands of this height by path, busiest first. A band with no loop in its body has height 1."""
    least = _LEAST_SHARE * measure(body).instructions
    found = []

    def visit(nodes: Sequence[Node], path: NodePath, executions: int, pinning: bool) -> int:
        tallest = 0
        for index, node in enumerate(nodes):
            if isinstance(node, Loop) and executions * node.instructions >= least:
                loops = loops_of_band(node)
                counts = {loop.variable: loop.count for loop in loops}
                pinned = count_rounds(loops) if pinning else 0
                inner = (*path, index, *[0] * (len(loops) - 1))
                times = executions * prod(counts.values())
                own = 1 + visit(loops[-1].body, inner, times, pinned == len(loops))
                if own == height:
                    band = Band(counts, loops[-1].body, executions, pinned)
                    found.append((-executions * node.instructions, (*path, index), band))
                tallest = max(tallest, own)
        return tallest

    visit(body, (), 1, pin_rounds)
    return {path: band for _, path, band in sorted(found)[:_MOST_BANDS]}


class _StagingSearch:
    def __init__(self, band: Band, heat: EnergyModel, budget: Budget) -> None:
        self._band = band
        self._heat = heat
        self._budget = budget
        self._energy = cache(self._estimate)
        self._buffer = cache(self._make_buffer)
        self._streams = sorted(find_streams(band), key=self._accesses, reverse=True)[:_MOST_STREAMS]
        self._least_gain = _LEAST_GAIN * heat.energy()

    def climb(self, nesting: Nesting) -> _Staging:
        best = self._choose_depths(nesting)
        while True:
            for variable in self._band.counts:
                for neighbour in self._band.neighbours(best.nesting, variable):
                    if self._energy.cache_info().misses < _MOST_ESTIMATES and self._budget.allows_more():
                        best = self._cheaper(best, self._choose_depths(neighbour))
            if best.nesting == nesting:
                return best
            nesting = best.nesting

    def _estimate(self, buffers: tuple[StagingBuffer, ...]) -> float:
        self._budget.spend(_ESTIMATE_MICROSECONDS + len(self._heat.words) // 3)
        return self._heat.with_band(buffers).energy()

    def _cheaper(self, old: _Staging, new: _Staging) -> _Staging:
        return new if self._energy(new.buffers) < self._energy(old.buffers) - self._least_gain else old

    def _choose_depths(self, nesting: Nesting) -> _Staging:
        extents = [tuple(self._band.extents(nesting[:depth]).items()) for depth in range(len(nesting) + 1)]
        self._budget.spend(_CHOICE_MICROSECONDS * len(extents) * (1 + len(self._streams)))
        best = _Staging(nesting, {}, ())
        for stream in self._streams:
            earlier = best
            for depth, extent in enumerate(extents):
                if buffer := self._buffer(stream, extent):
                    option = _Staging(nesting, earlier.depths | {stream: depth}, (*earlier.buffers, buffer))
                    best = self._cheaper(best, option)
        return best

    def _accesses(self, stream: Stream) -> int:
        band = self._band
        each_iteration = sum(band.uses[index].executions for index in stream.members)
        return band.executions * prod(band.counts.values()) * each_iteration

    def _make_buffer(self, stream: Stream, extent: tuple[tuple[str, int], ...]) -> StagingBuffer | None:
        """None where copying would take as many accesses to the array as it saves."""
        band, extents = self._band, dict(extent)
        use = band.uses[stream.members[0]]
        box = box_of(use, extents)
        copies = band.executions * box.words * (stream.loads + stream.stores)
        for variable, count in band.counts.items():
            # A ragged tile copies less only if the variable moves the operand.
            size = extents[variable]
            copies = copies * count // size if variable in box.strides else copies * -(-count // size)
        accesses = self._accesses(stream)
        if copies >= accesses:
            return None
        return StagingBuffer(use.operand.region, box.words, accesses + copies, accesses - copies)
