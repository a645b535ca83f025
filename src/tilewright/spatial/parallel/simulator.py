"""The native loop that times one round of a phase. It is the same for every program, so it is cached.

It reads a *script* of 64-bit integers, whose records are:

    LOCAL    how many accesses to the core's own tile follow each other
    ACCESS   a kind, a region's `dealing` and `numbering`, a word, a number of terms, each (depth, stride)
    NEXT     depth, count, and where the loop's body starts
    HALT

Others book a tile's memory at least a cycle ahead, so a local access never delays anyone else. A run of them
is therefore one step: the core sleeps, and each booking that falls within the run lengthens it.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from tilewright.native.emit import I64, IRValue, Pointer, Variable, module_text
from tilewright.native.llvm import load_cached
from tilewright.spatial.machine import COLUMNS
from tilewright.spatial.parallel.sites import RECEIVE
from tilewright.spatial.parallel.slots import (
    Booking,
    BookingTable,
    Route,
    SimulatorCode,
    Slot,
    memory_booking,
)

LOCAL, ACCESS, NEXT, HALT = range(4)
# A core's record. LAST_BOOKED is its memory's latest booked cycle. The counters start with r and p.
WAKE, POSITION, COLUMN, ROW, STARTED, STALLS, IN_RUN, LAST_BOOKED, COUNTERS = range(9)
# Cores are taken in groups, so that one comparison passes over many that sleep.
SOONEST, FIRST_RECORD, GROUP_WORDS = range(3)
GROUP_CORES = 8
# The state of a simulation. CONFLICT is the record of the core that failed, its access, and the booking.
NOW, ACTIVE, EFFORT, FAILED, CONFLICT = range(5)
WATCHED = CONFLICT + 2 + len(Booking._fields)
STATE_WORDS = WATCHED + len(Slot._fields)

# The unit of effort is the time that it takes to skip one sleeping core.
_STEP_EFFORT = 32
_NEVER = (1 << 63) - 1


@cache
def load_simulator() -> Callable[..., Any]:
    """`simulate(script, state, cores, groups, core_at, table, places_below, record_words, end, run, ...)`.

    The last two are `reject` and `pause`. `cores` has the records in the order of their turns, `end` words in
    all, and `core_at` the offset of each tile's. The first ACTIVE `groups` have a core that has not halted.
    It returns when all have halted, or one has failed, or effort has reached `pause`.
    """
    library = load_cached(module_text([_Simulator().code]))
    return library.function("simulate", None, *[ctypes.c_void_p] * 7, *[ctypes.c_int64] * 5)


class _Simulator:
    def __init__(self) -> None:
        self.code = code = SimulatorCode("simulate")
        self._script, self._state, self._cores = code.pointers("script state cores", I64)
        groups, self._core_at, entries, places_below = code.pointers("groups core_at table below", I64)
        record_words, self._end, run, reject, pause = code.integers("record_words end run reject pause")
        self._table = BookingTable(code, entries, places_below, run, self._state + WATCHED)
        self._reject = reject >= 1
        self._effort = Variable((self._state + EFFORT).load())
        self._position = Variable(code.constant(0))
        with code.repeat_while(lambda: ((self._state + ACTIVE).load() >= 1) & (self._effort.value < pause)):
            self._now, count = (self._state + NOW).load(), (self._state + ACTIVE).load()
            kept, soonest = Variable(code.constant(0)), Variable(code.constant(_NEVER))
            with code.loop(0, count) as index:
                group = groups + index * GROUP_WORDS
                with code.when(code.equal((group + SOONEST).load(), self._now)):
                    self._take_turns(group, record_words)
                with code.when((wake := (group + SOONEST).load()) < _NEVER):
                    (groups + kept.value * GROUP_WORDS).store(group.load(GROUP_WORDS))
                    kept.value += 1
                    soonest.value = soonest.value.min(wake)
            self._effort.value += count
            (self._state + ACTIVE).store(kept.value)
            (self._state + NOW).store(soonest.value)
        code.emit("br label %leave\nleave:")
        (self._state + EFFORT).store(self._effort.value)

    def _take_turns(self, group: Pointer, record_words: IRValue) -> None:
        code, soonest = self.code, Variable(self.code.constant(_NEVER))
        first = (group + FIRST_RECORD).load()
        with code.loop(first, (first + record_words * GROUP_CORES).min(self._end), record_words) as offset:
            self._offset, self._core = offset, self._cores + offset
            with code.when(code.equal((self._core + WAKE).load(), self._now)):
                self._step()
            wake = (self._core + WAKE).load()
            soonest.value = (self._now < wake).select(soonest.value.min(wake), soonest.value)
        (group + SOONEST).store(soonest.value)
        self._effort.value += GROUP_CORES

    def _fetch(self) -> IRValue:
        position = self._position.value
        self._position.value = position + 1
        return (self._script + position).load()

    def _step(self) -> None:
        """The core tries its next access. One that halts keeps the present cycle as its WAKE."""
        code, core = self.code, self._core
        self._effort.value += _STEP_EFFORT
        self._position.value = (core + POSITION).load()
        (core + IN_RUN).store(code.constant(0))
        with code.repeat_while(lambda: code.equal((self._script + self._position.value).load(), NEXT)):
            self._position.value += 1
            counter, count, body = core + COUNTERS + self._fetch(), self._fetch(), self._fetch()
            reached = counter.load() + 1
            counter.store((reached < count).select(reached, 0))
            self._position.value = (reached < count).select(body, self._position.value)
        (core + POSITION).store(self._position.value)
        record, local = self._fetch(), Variable(code.constant(0))
        here = (core + COLUMN).load(), (core + ROW).load()
        with code.when(code.equal(record, LOCAL)):
            local.value = self._fetch()
        with code.when(code.equal(record, ACCESS)):
            kind, owner = self._fetch(), self._owner()
            is_local = code.equal(owner, here[1] * COLUMNS + here[0]) & (kind < RECEIVE)
            local.value = is_local.convert("zext", I64)
            with code.when(is_local ^ 1):
                there = owner.binary("urem", COLUMNS), owner // COLUMNS
                self._travel(Route(code, kind, here, there, self._now), owner)
        with code.when(local.value >= 1):
            self._run_locally(local.value, here)

    def _owner(self) -> IRValue:
        block, members, first, width, across, up, start = (self._fetch() for _ in range(7))
        word = Variable(start)
        with self.code.loop(0, self._fetch()):
            word.value += (self._core + COUNTERS + self._fetch()).load() * self._fetch()
        member = (word.value // block).binary("urem", members)
        return first + member.binary("urem", width) * across + member // width * up

    def _run_locally(self, accesses: IRValue, here: tuple[IRValue, IRValue]) -> None:
        code, core = self.code, self._core
        cycle, left = Variable(self._now), Variable(accesses)
        with code.repeat_while(lambda: (left.value >= 1) & ((core + LAST_BOOKED).load() >= cycle.value)):
            booking = memory_booking(*here, cycle.value)
            taken = self._table.is_taken(booking)
            self._fail_if(taken, booking, accesses - left.value)
            left.value -= (taken ^ 1).convert("zext", I64)
            cycle.value += 1
        self._effort.value += (cycle.value - self._now) * 2
        end = cycle.value + left.value
        (core + STALLS).add(end - self._now - accesses)
        (core + IN_RUN).store(code.constant(1))
        self._start(accesses, end)

    def _travel(self, route: Route, owner: IRValue) -> None:
        code, delay = self.code, Variable(self.code.constant(0))
        with code.loop(0, route.bookings.value) as index:
            booking = route[index]
            # Bookings are final, so a try in a cycle in which this booking is taken is sure to fail too.
            with code.repeat_while(
                lambda: self._table.is_taken(booking._replace(key=booking.key + delay.value))
            ):
                self._fail_if(code.constant(1, "i1"), booking, code.constant(0))
                delay.value += 1
        self._effort.value += delay.value * 2
        (self._core + STALLS).add(delay.value)
        (self._core + WAKE).store(self._now + delay.value)
        with code.when(delay.value < 1):
            with code.loop(0, route.bookings.value) as index:
                self._table.book(route[index])
            self._start(code.constant(1), self._now + route.cycles.value)
            with code.when((offset := (self._core_at + owner).load()) >= 0):
                self._disturb(self._cores + offset, route[0])

    def _disturb(self, other: Pointer, memory: Booking) -> None:
        """Delays a run of local accesses by one free cycle if a remote access has booked its memory."""
        code, wake = self.code, other + WAKE
        (other + LAST_BOOKED).store((other + LAST_BOOKED).load().max(memory.key))
        with code.when(((other + IN_RUN).load() >= 1) & (memory.key < wake.load())):
            self._fail_if(code.constant(1, "i1"), memory, code.constant(-1))
            cycle = Variable(wake.load())
            with code.repeat_while(lambda: self._table.is_taken(memory._replace(key=cycle.value))):
                cycle.value += 1
            (other + STALLS).add(cycle.value + 1 - wake.load())
            wake.store(cycle.value + 1)

    def _start(self, accesses: IRValue, end: IRValue) -> None:
        (self._core + STARTED).add(accesses)
        (self._core + POSITION).store(self._position.value)
        (self._core + WAKE).store(end)

    def _fail_if(self, taken: IRValue, booking: Booking, beyond_started: IRValue) -> None:
        """Under `reject`, note the conflict and return."""
        failed = taken & self._reject
        with self.code.when(failed):
            access = (self._core + STARTED).load() + beyond_started
            for index, value in enumerate((self.code.constant(1), self._offset, access, *booking)):
                (self._state + FAILED + index).store(value)
        self.code.go_to("leave", failed)
