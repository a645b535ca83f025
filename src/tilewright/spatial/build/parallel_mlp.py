"""The learner on many cores, which gives the same bits as the serial one.

A column of cores shares the hidden units, the first at the top. The *hub*, at the bottom, has the last units
and the output biases, and lies above the store. Pixels and output errors pass up from neighbour to neighbour,
and the running output sums pass down, which keeps the order of every addition. These go in *waves*: while one
core handles an example, the core that it passes to handles the one before.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tilewright.spatial.build import mlp_nests as nests
from tilewright.spatial.build.floor import INPUT, OUTPUT
from tilewright.spatial.build.loops import add_products, moved, substitute
from tilewright.spatial.build.mlp import check_mlp, describe_mlp
from tilewright.spatial.build.mlp_nests import CLASS, LABEL, PRODUCT, SUM
from tilewright.spatial.build.mlp_settings import CLASSES, MlpSettings
from tilewright.spatial.build.parallel_mlp_plan import MlpPlan, plan_learner
from tilewright.spatial.parallel.model import ParallelProgram, make_parallel_program
from tilewright.spatial.parallel.nodes import ParallelNode, Phase, PhaseLoop
from tilewright.spatial.parallel.place import hottest_first
from tilewright.spatial.program.model import BINARY32
from tilewright.spatial.program.nodes import Loop, Node, Operand, assign, at, compute, repeat

_HUB = range(1)
_OUTPUTS = at("d2", b=CLASSES, c=1)
_ANSWER = at("y", b=1)
_CLASS = moved(CLASS[0], c=1)
_UP, _DOWN = 1, -1


def build_parallel_mlp(settings: MlpSettings, cores: int) -> ParallelProgram:
    """The learner on at most so many cores. Its tapes are those of the serial learner."""
    check_mlp(settings)
    plan = plan_learner(settings, cores)
    serial = describe_mlp(settings)
    metadata = {key: value for key, value in serial.items() if key not in ("stream_queries", "query_layout")}
    metadata |= {"features": settings.features, "units_per_core": plan.units}
    tape = (plan.images.input_words, plan.images.output_words)
    body = _ParallelMlpWriter(settings, plan).body()
    return hottest_first(make_parallel_program(BINARY32, plan.regions, body, metadata, tape=tape, name="mlp"))


def gather_parameters(
    settings: MlpSettings, cores: int, regions: Mapping[str, NDArray[np.uint32]]
) -> dict[str, NDArray[np.uint32]]:
    """The weights and biases in a many-core learner's regions, as the serial learner lays them out."""
    plan = plan_learner(settings, cores)
    shares = {name: regions[name].reshape(len(plan.shares), -1) for name in ("w1", "b1", "w2", "b2")}
    parameters = {"b2": shares["b2"][0, :CLASSES]}
    for name, rows, columns in (("w1", settings.features, 1), ("b1", 1, 1), ("w2", 1, CLASSES)):
        parts = [
            copy[: rows * columns * len(units)].reshape(rows, -1)
            for copy, units in zip(shares[name], plan.shares, strict=True)
        ]
        parameters[name] = np.hstack(parts[::-1]).ravel()
    return parameters


class _ParallelMlpWriter:
    def __init__(self, settings: MlpSettings, plan: MlpPlan) -> None:
        self._settings, self._plan, self._team = settings, plan, plan.team
        self._cores = cores = len(plan.shares)
        self._pixel = at("x", b=settings.features, f=1)
        # The hub, the cores between, and the top one.
        self._roles = [rows for rows in (_HUB, range(1, cores - 1), range(max(1, cores - 1), cores)) if rows]

    def body(self) -> Iterator[ParallelNode]:
        settings = self._settings
        yield from self._plan.images.receive()
        yield from self._set_up()
        steps = PhaseLoop("batch", 0, settings.batches, tuple(self._training_step()))
        yield PhaseLoop("epoch", 0, settings.epochs, (steps,))
        whole, rest = divmod(settings.test, settings.batch)
        for first, rounds, examples in ((0, whole, settings.batch), (whole, 1, rest)):
            if rounds and examples:
                yield PhaseLoop("queries", first, rounds, tuple(self._prediction(examples)))
        yield from self._plan.images.send()

    def _set_up(self) -> Iterator[ParallelNode]:
        settings, team, values = self._settings, self._team, nests.first_values(self._settings)
        yield team.all_do(*team.clear(team.private), *nests.literals("k", values["k"]))
        yield team.phase(
            (
                team.columns,
                range(row, row + 1),
                nests.literals("w1", values["w1"][:, units]) + nests.literals("w2", values["w2"][units]),
            )
            for row, units in enumerate(self._plan.shares)
        )
        if settings.is_adam:
            yield team.phase([(team.columns, _HUB, nests.literals("corrections", values["bc"]))])
        pixels, period = settings.train * settings.features, self._plan.images.period_with(self._plan.store)
        for name, start, words in (
            ("train", 0, pixels),
            ("test", pixels + settings.train, settings.test * settings.features),
        ):
            yield from team.share(
                words, period, *nests.normalize(at(INPUT, start, w=1), PRODUCT, at(name, w=1))
            )
        yield from team.share(
            settings.train, period, compute("copy", at("labels", w=1), at(INPUT, pixels, w=1))
        )

    def _hub_copies(self, words: int, destination: Operand, source: Operand) -> Phase:
        """The routes differ from round to round, so one core copies alone, which needs no simulation."""
        copy = compute("copy", moved(destination, w=1), moved(source, w=1))
        return self._team.phase([(self._team.columns, _HUB, [repeat("w", words, copy)])])

    def _pass_up(self, region: str, examples: int, words: int) -> Iterator[ParallelNode]:
        """Broadcasts the hub's copy of a region, which has `words` for each example, to every core."""
        word = at(region, b=words, w=1)
        passing = repeat("w", words, compute("copy", word, self._team.of_neighbour(word, 0, _DOWN)))
        return self._wave(range(1, self._cores), _UP, examples, lambda _: [passing])

    def _training_step(self) -> Iterator[ParallelNode]:
        settings, batch = self._settings, self._settings.batch
        error = [*nests.one_hot(_ANSWER, _CLASS, PRODUCT), compute("sub", _OUTPUTS, _OUTPUTS, PRODUCT)]
        yield self._hub_copies(batch, at("y"), at("labels", batch=batch))
        pixels = at("train", batch=batch * settings.features)
        yield from self._forward(pixels, batch, [repeat("c", CLASSES, *error)])
        yield from self._pass_up("d2", batch, CLASSES)
        if settings.is_adam:
            step = at("corrections", epoch=2 * settings.batches, batch=2, w=1)
            yield self._team.all_do(repeat("w", 2, compute("copy", at("bc", w=1), step)))

        def descend(rows: range) -> list[Node]:
            of_units, of_output_bias = nests.gradient_nests(self._share_of(rows), self._pixel, at("bc"))
            return [*of_units, of_output_bias] if rows == _HUB else of_units

        yield self._at_once(descend)

    def _prediction(self, examples: int) -> Iterator[ParallelNode]:
        settings = self._settings
        choice: list[Node] = [
            *nests.keep_best(at("d2", b=CLASSES), CLASS[0]),
            Loop("c", 1, CLASSES - 1, tuple(nests.keep_best(_OUTPUTS, _CLASS))),
            compute("copy", _ANSWER, LABEL),
        ]
        yield from self._forward(at("test", queries=settings.batch * settings.features), examples, choice)
        yield self._hub_copies(examples, at(OUTPUT, queries=settings.batch), at("y"))

    def _forward(self, pixels: Operand, examples: int, finish: Sequence[Node]) -> Iterator[ParallelNode]:
        """The hub does `finish` for each example, once it has the outputs."""
        features, team = self._settings.features, self._team

        def activate(rows: range) -> list[Node]:
            share = self._share_of(rows)
            return [
                repeat("b", examples, nests.hidden_layer(share, self._pixel, at("h", b=share.width, h=1)))
            ]

        def add_units(rows: range) -> list[Node]:
            units, is_top = self._share_of(rows).width, rows.stop == self._cores
            multiply = compute("mul", PRODUCT, at("h", b=units, h=1), at("w2", h=CLASSES, c=1))
            start = SUM if is_top else team.of_neighbour(_OUTPUTS, 0, _UP)
            total = add_products("h", units, multiply, start, SUM, SUM if rows == _HUB else _OUTPUTS)
            if is_top:
                total.insert(0, assign(SUM, 0))
            if rows != _HUB:
                return [repeat("c", CLASSES, *total)]
            return [repeat("c", CLASSES, *total, compute("add", _OUTPUTS, SUM, at("b2", c=1))), *finish]

        yield self._hub_copies(examples * features, at("x"), pixels)
        yield from self._pass_up("x", examples, features)
        yield self._at_once(activate)
        yield from self._wave(team.rows, _DOWN, examples, add_units)

    def _share_of(self, rows: range) -> MlpSettings:
        return replace(self._settings, width=len(self._plan.shares[rows.start]))

    def _at_once(self, body: Callable[[range], list[Node]]) -> Phase:
        return self._team.phase(
            (self._team.columns, rows, body(rows)) for rows in (_HUB, range(1, self._cores)) if rows
        )

    def _wave(
        self, rows: range, direction: int, examples: int, body: Callable[[range], list[Node]]
    ) -> Iterator[ParallelNode]:
        """The core that is `q` from the wave's start does example `b = t - q` at time `t`."""
        if not rows:
            return
        source, last = rows[::direction][0], len(rows) - 1
        bodies = {role: body(role) for role in self._roles if role.start in rows}

        def phase(time: int, **steady: int) -> Phase:
            ends = [source + direction * q for q in (max(0, time - examples + 1), min(time, last))]
            return self._team.phase(
                (
                    self._team.columns,
                    range(max(role.start, min(ends)), min(role.stop, max(ends) + 1)),
                    substitute(nodes, "b", time + direction * source, r=-direction, **steady),
                )
                for role, nodes in bodies.items()
            )

        yield from map(phase, range(last))
        if examples > last:
            yield PhaseLoop("wave", 0, examples - last, (phase(last, wave=1),))
        yield from map(phase, range(max(last, examples), examples + last))
