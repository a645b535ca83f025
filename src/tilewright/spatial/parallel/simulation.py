"""One round of a phase on the simulator: its script, its cycles and stalls, or its first conflict."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tilewright.spatial.machine import COLUMNS, Integers
from tilewright.spatial.parallel import simulator as native
from tilewright.spatial.parallel.nodes import TILES
from tilewright.spatial.parallel.sites import PhaseSite, Repeat, RuleError, TaskUse
from tilewright.spatial.parallel.slots import PLACES_BELOW, Slot, new_table
from tilewright.spatial.parallel.sums import WorkBudget

# Coming back to Python after so much effort lets Ctrl-C through.
_SLICE_EFFORT = 1 << 26
_SETUP_EFFORT = 1 << 17
_NO_SLOT = Slot(-1, 0, 0)


class RoundTime(NamedTuple):
    """The cycles of one round, the cores that stall in it, and the stall cycles of each."""

    cycles: int
    cores: Integers
    stalls: Integers


class Script:
    """A phase for the simulator. `remote` has the uses that need links; `set_round` says where they start."""

    def __init__(self, phase: PhaseSite, remote: Mapping[int, TaskUse]) -> None:
        self.phase, self._remote = phase, remote
        self._words: list[int] = []
        self._starts_at: dict[int, int] = {}
        entries, self._depth = [], 2
        for site in phase.tasks:
            entries.append(len(self._words))
            self._add_body(site.steps.body, 2)
            self._words.append(native.HALT)
        self.table = np.array(self._words, np.int64)
        self.cores = np.zeros((phase.cores, native.COUNTERS + self._depth), np.int64)
        self._grids = tuple(site.task.cores for site in phase.tasks)
        self.tiles = np.concatenate([grid.tiles() for grid in self._grids])
        self.tasks = np.repeat(np.arange(len(entries)), [grid.size for grid in self._grids])
        members = np.concatenate(
            [np.divmod(np.arange(grid.size), grid.shape[0]) for grid in self._grids], axis=1
        )
        self.cores[:, native.COUNTERS : native.COUNTERS + 2] = members.T
        self.cores[:, native.ROW], self.cores[:, native.COLUMN] = np.divmod(self.tiles, COLUMNS)
        self.cores[:, native.POSITION] = np.array(entries)[self.tasks]
        turns = np.argsort(self.tiles)
        self.cores, self.tiles, self.tasks = self.cores[turns], self.tiles[turns], self.tasks[turns]

    def set_round(self, starts: Integers) -> object:
        """Returns a cache key. Two rounds with the same key take the same time, even in different phases."""
        self.table[[self._starts_at[number] for number in self._remote]] = starts
        return self._grids, self.table.tobytes()

    def _add_body(self, body: Sequence[TaskUse | Repeat], depth: int) -> None:
        words, local = self._words, 0
        for step in body:
            if not self._travels(step):
                local += step.accesses if isinstance(step, Repeat) else 1
                continue
            if local:
                words += [native.LOCAL, local]
            local = 0
            if isinstance(step, Repeat):
                start, self._depth = len(words), max(self._depth, depth + 1)
                self._add_body(step.body, depth + 1)
                words += [native.NEXT, depth, step.count, start]
            else:
                words += [native.ACCESS, step.kind, *step.region.dealing, *step.region.tiles.numbering]
                self._starts_at[step.number] = len(words)
                terms = [term for term in enumerate(step.motion.strides[step.motion.depth :]) if term[1]]
                words += [0, len(terms), *(number for term in terms for number in term)]
        if local:
            words += [native.LOCAL, local]

    def _travels(self, step: TaskUse | Repeat) -> bool:
        return any(map(self._travels, step.body)) if isinstance(step, Repeat) else step.number in self._remote


class Simulation:
    def __init__(self, reject: bool, effort: WorkBudget) -> None:
        self._reject, self._effort = reject, effort
        self._table = new_table()
        self._core_at = np.full(TILES, -1)
        self._runs = 0

    def time(self, script: Script, counters: Sequence[int]) -> RoundTime:
        """Simulates the script's current round. `counters` name the round in the message of a conflict."""
        allowed = self._effort.left
        state, cores = self._run(script, self._effort)
        if state[native.FAILED]:
            raise self._conflict(script, counters, state, cores, WorkBudget(allowed))
        stalled = np.flatnonzero(cores[:, native.STALLS])
        return RoundTime(
            int(cores[:, native.WAKE].max()), script.tiles[stalled], cores[stalled, native.STALLS]
        )

    def _run(self, script: Script, effort: WorkBudget, watched: Slot = _NO_SLOT) -> tuple[Integers, Integers]:
        self._runs += 1
        cores, state = script.cores.copy(), np.zeros(native.STATE_WORDS, np.int64)
        offsets = np.arange(len(cores)) * cores.shape[1]
        groups = np.outer(
            offsets[:: native.GROUP_CORES], np.arange(native.GROUP_WORDS) == native.FIRST_RECORD
        )
        state[native.ACTIVE], state[native.EFFORT] = len(groups), _SETUP_EFFORT
        state[native.WATCHED :] = watched
        self._core_at[script.tiles] = offsets
        arrays = (script.table, state, cores, groups, self._core_at, self._table, PLACES_BELOW)
        arguments = [*(array.ctypes.data for array in arrays), cores.shape[1], cores.size, self._runs]
        try:
            while state[native.ACTIVE] and not state[native.FAILED]:
                native.load_simulator()(*arguments, self._reject, _SLICE_EFFORT)
                if not state[native.FAILED]:
                    effort.spend(int(state[native.EFFORT]))
                state[native.EFFORT] = 0
        finally:
            self._core_at[script.tiles] = -1
        return state, cores

    def _conflict(
        self, script: Script, counters: Sequence[int], state: Integers, cores: Integers, effort: WorkBudget
    ) -> RuleError:
        def describe(offset: int, access: int) -> tuple[str, str]:
            core = offset // cores.shape[1]
            use, inner = script.phase.tasks[script.tasks[core]].find_access(access)
            member = script.cores[core, native.COUNTERS : native.COUNTERS + 2].tolist()
            return use.path, use.describe([*counters, *member, *inner])

        offset, access, *booking = state[native.CONFLICT : native.WATCHED].tolist()
        slot = Slot.first_taken(self._table, *booking)
        in_run = (script.tiles == slot.memory_of) & (cores[:, native.IN_RUN] == 1)
        if (in_run & (cores[:, native.WAKE] > slot.key)).any():
            started, wake = cores[core := int(in_run.argmax()), [native.STARTED, native.WAKE]].tolist()
            rival = core * cores.shape[1], started - (wake - slot.key)
        else:
            rival = self._run(script, effort, slot)[0][native.CONFLICT :][:2].tolist()
        (path, one), (other_path, other) = describe(offset, access), describe(*rival)
        return RuleError(
            f"{path}: a conflict. Both {one} and, in {other_path}, {other} need {slot.describe()} of the "
            'phase. Change the schedule, or set "contention" to "stall".'
        )
