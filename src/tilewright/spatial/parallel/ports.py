"""The tapes of a many-core program: who may use a port, and in which order the words pass."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tilewright.spatial.machine import COLUMNS, PORTS, Integers, words_per_port
from tilewright.spatial.parallel.nodes import ParallelNode, Phase, show_tile
from tilewright.spatial.parallel.sites import RECEIVE, SEND, PhaseSite, RuleError, TaskSite, TaskUse
from tilewright.spatial.parallel.sums import BATCH, footprint, list_sums, solve
from tilewright.spatial.parallel.traffic import Traffic
from tilewright.spatial.program.nodes import measure

_VERBS = {"input": "receive", "output": "send"}


def check_ports(phases: Sequence[PhaseSite], direction: str, declared: int) -> None:
    """Each port must have one user at most in a phase, and must move its share of the declared words."""
    moved, verb = np.zeros(PORTS, np.int64), _VERBS[direction]
    for phase in phases:
        users: dict[int, tuple[int, TaskSite]] = {}
        for site in phase.tasks:
            if words := getattr(site.work, f"{direction}_words"):
                for tile in site.task.cores.tiles().tolist():
                    rival, its_site = users.setdefault(port := tile % COLUMNS, (tile, site))
                    if rival != tile:
                        raise RuleError(
                            f"{site.path}: core {show_tile(tile)} and core {show_tile(rival)} of "
                            f"{its_site.path} both {verb} through port {port} in one phase. Put them in "
                            "different phases."
                        )
                    moved[port] += words * phase.rounds
    due = words_per_port(declared)
    for port in np.flatnonzero(moved != due).tolist():
        raise RuleError(
            f"tape.{direction}: of {declared:,} words, port {port} must move {due[port]:,}, but the cores of "
            f"column {port} {verb} {moved[port]:,}. Word k belongs to port k mod {PORTS}: correct the tasks "
            "or the total."
        )


def check_tape_operands(uses: Sequence[TaskUse], traffic: Traffic) -> None:
    for use in uses:
        if use.kind in (RECEIVE, SEND) and traffic.leaves_tile[use.number]:
            counters = next(_remote_accesses(use))
            owner = use.region.owners(use.first + use.motion.moved(counters))
            raise RuleError(
                f"{use.path}: {use.describe(counters)} has a {use.op} of {use.describe_word(counters)}, "
                f"which lies on tile {show_tile(owner)}. A tape operand must be on the core's own tile: copy "
                "it."
            )


def _remote_accesses(use: TaskUse) -> Iterator[list[int]]:
    """The loop counters at which an operand lies outside its core's tile."""
    motion, depth = use.motion, use.motion.depth
    cores, axes = motion.site.task.cores, motion.axes[:depth] + motion.axes[depth + 2 :]
    shift, _, shape, _ = footprint(axes)
    for member, tile in enumerate(cores.tiles().tolist()):
        r, p = divmod(member, cores.shape[0])
        start = use.first + shift + p * motion.per_column + r * motion.per_row
        for sums, _ in list_sums(shape):
            for total in sums[use.region.owners(start + sums) != tile].tolist():
                counters = solve(axes, shift + total) or []
                yield [*counters[:depth], r, p, *counters[depth:]]


def tape_positions(body: Sequence[ParallelNode], direction: str) -> Integers | None:
    """Where on its tape each word lies, in the order in which one core at a time moves them.

    None if that is the tape's own order.
    """
    ports = _ports_in_turn(body, direction)
    in_turn = np.tile(np.arange(PORTS, dtype=np.uint8), BATCH // PORTS)
    stretches = np.split(ports, range(len(in_turn), len(ports), len(in_turn)))
    if all(np.array_equal(stretch, in_turn[: len(stretch)]) for stretch in stretches):
        return None
    positions = np.empty(len(ports), np.int64)
    by_port = np.split(np.argsort(ports, kind="stable"), np.cumsum(words_per_port(len(ports)))[:-1])
    for port, turns in enumerate(by_port):
        positions[turns] = np.arange(port, len(ports), PORTS)
    return positions


def _ports_in_turn(body: Sequence[ParallelNode], direction: str) -> NDArray[np.uint8]:
    parts = [np.empty(0, np.uint8)]
    for node in body:
        if isinstance(node, Phase):
            for task in node.tasks:
                if words := getattr(measure(task.body), f"{direction}_words"):
                    parts.append(np.repeat((task.cores.tiles() % COLUMNS).astype(np.uint8), words))
        elif node.rounds and len(ports := _ports_in_turn(node.body, direction)):
            parts.append(np.tile(ports, node.rounds))
    return np.concatenate(parts)
