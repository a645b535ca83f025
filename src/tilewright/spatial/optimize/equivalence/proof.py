"""The proof that two programs send the same terms, and so the same bits on every tape.

Short programs are executed on terms from end to end. In long ones, rounds are settled by induction. The
hypothesis is that words keep the terms with which they entered the loop. Whenever an iteration disproves it,
the words that changed get a fresh symbol, one for each group that is still equal, and the iteration is tried
again. Once it holds, it holds for any number of iterations.
"""

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import VerificationError
from tilewright.progress import Progress, no_progress
from tilewright.spatial.optimize.equivalence import terms
from tilewright.spatial.optimize.equivalence.rounds import align_rounds, is_round, writes_in_place
from tilewright.spatial.optimize.equivalence.stretch import Stretch, SymbolicLoop, Window
from tilewright.spatial.program.model import SerialProgram
from tilewright.spatial.program.nodes import Loop, Node, measure
from tilewright.spatial.program.parse import MAX_LOOP_DEPTH

MOST_EXPANDED = 48_000_000
_FEWEST_FOR_INDUCTION = 1 << 22
_MOST_WORDS = 1 << 26
_MOST_STEPS = 1 << 29
_STEPS_PER_NODE = 200

Terms = NDArray[np.int32]


class UnprovedError(Exception):
    """The programs may still be equivalent. The message says why this method cannot tell."""


class _MismatchError(UnprovedError):
    pass


class _Side(NamedTuple):
    """Nodes of one program, and the rounds around them by variable."""

    body: Sequence[Node]
    rounds: Mapping[str, SymbolicLoop]


def fault(original: SerialProgram, how: str) -> VerificationError:
    return VerificationError(
        f"{original.name}: the optimized program {how}. This is a fault in Tilewright; please report it."
    )


def prove(original: SerialProgram, optimized: SerialProgram, progress: Progress = no_progress) -> str:
    """The method that succeeded, `expansion` or `induction`.

    Expansion is exact, and the passes keep every term. So there, terms that differ are a fault.
    """
    sides = _Side(original.body, {}), _Side(optimized.body, {})
    if original.instruction_count > _FEWEST_FOR_INDUCTION:
        prover = _Prover(original, optimized, progress)
        try:
            prover.follow(_Side(align_rounds(original.body, optimized.body), {}), sides[1])
        except UnprovedError:
            if original.instruction_count > MOST_EXPANDED:
                raise
        else:
            return "induction" if prover.rounds else "expansion"
    try:
        _Prover(original, optimized, progress).expand(*sides)
    except _MismatchError:
        raise fault(original, "computes a word that it sends in another way") from None
    return "expansion"


class _Prover:
    """`_memory` has the words of the first program, then those of the second."""

    def __init__(self, first: SerialProgram, second: SerialProgram, progress: Progress) -> None:
        if first.words + second.words > _MOST_WORDS:
            raise UnprovedError(f"the two programs have more than {_MOST_WORDS:,} words")
        self.rounds = 0
        self._memory = np.full(first.words + second.words, terms.UNWRITTEN, np.int32)
        shifted = {name: first.words + position for name, position in second.positions().items()}
        self._positions = first.positions(), shifted
        self._terms = terms.FOREIGN + 1
        self._named: dict[object, int] = {}
        self._steps = 0
        self._progress = progress

    def follow(self, first: _Side, second: _Side) -> None:
        """Pairs each round of the first program with the second's next loop of the same name and length."""
        done = other_done = 0
        for index, loop in enumerate(first.body):
            if isinstance(loop, Loop) and is_round(loop):
                partner = _find_partner(loop, second.body, other_done)
                other_end = other_done if partner is None else partner
                self.expand(
                    first._replace(body=first.body[done:index]),
                    second._replace(body=second.body[other_done:other_end]),
                )
                done, other_done = index + 1, other_end + (partner is not None)
                self._induct(
                    first._replace(body=[loop]), second._replace(body=second.body[other_end:other_done])
                )
        self.expand(first._replace(body=first.body[done:]), second._replace(body=second.body[other_done:]))

    def _induct(self, first: _Side, second: _Side) -> None:
        """Each side is one round, or the second is empty. Rounds that hold only another count as one."""
        while True:
            self.rounds += 1
            first, second = _enter(first, self.rounds), _enter(second, self.rounds)
            inner = first.body[0]
            if not (len(first.body) == len(second.body) == 1 and isinstance(inner, Loop)):
                break
            if not is_round(inner) or _find_partner(inner, second.body, 0) is None:
                break
        assumed = self._memory.copy()
        symbolic = np.zeros(len(assumed), bool)
        while True:
            self.follow(first, second)
            changed = symbolic | (self._memory != assumed)
            pairs = assumed[changed].astype(np.int64) << 32 | self._memory[changed]
            distinct, groups = np.unique(pairs, return_inverse=True)
            if np.array_equal(changed, symbolic) and len(distinct) == len(np.unique(assumed[changed])):
                return
            self._spend(len(assumed))
            assumed[changed] = self._fresh(len(distinct)) + groups
            symbolic = changed
            self._memory = assumed.copy()

    def expand(self, first: _Side, second: _Side) -> None:
        work, other_work = measure(first.body), measure(second.body)
        if (work.input_words, work.output_words) != (other_work.input_words, other_work.output_words):
            raise UnprovedError("the programs move different numbers of tape words between their rounds")
        if not work.nodes + other_work.nodes:
            return
        self._spend(sum(each.instructions + _STEPS_PER_NODE * each.nodes for each in (work, other_work)))
        stretches = [
            Stretch(side.body, positions, len(self._memory), side.rounds, self._name)
            for side, positions in zip((first, second), self._positions, strict=True)
        ]
        if max(stretches[0].operations, work.output_words) > MOST_EXPANDED:
            raise UnprovedError(f"more than {MOST_EXPANDED:,} operations follow each other without a round")
        table = np.zeros(stretches[0].operations * 4 // 3 + 1, np.int64)
        first_input, first_term = self._fresh(work.input_words), self._fresh(len(table))
        sent = np.zeros((2, work.output_words), np.int32)
        for index, stretch in enumerate(stretches):
            memory = np.concatenate([self._memory, *(self._look(each, stretch) for each in stretch.windows)])
            counters = np.zeros(MAX_LOOP_DEPTH + 1, np.int64)
            code = (stretch.code, stretch.places, stretch.moves, counters)
            terms.execute_on_terms(
                *code, memory, sent[index], first_input, table, first_term, int(index == 0)
            )
            self._memory = memory[: len(self._memory)]
        if not np.array_equal(*sent):
            raise _MismatchError("the induction did not find both programs' words equal")

    def _look(self, window: Window, stretch: Stretch) -> Terms:
        """Gives each word of a window a term that stands for the terms that it has in all iterations."""
        size = window.words * prod(count for _, count, _ in window.motion)
        self._spend(size + _STEPS_PER_NODE * window.words)
        if size > _MOST_WORDS:
            raise UnprovedError(f"a round moves an operand over more than {_MOST_WORDS:,} words")
        offsets = np.zeros(1, np.int64)
        for _, count, stride in window.motion:
            offsets = np.add.outer(offsets, stride * np.arange(count)).ravel()
        low, high = window.start + offsets.min(), window.start + window.words + offsets.max()
        if any(start < high and low < end for start, end in stretch.written):
            raise UnprovedError("a round moves an operand over words that it also writes")
        numbers = tuple(number for number, _, _ in window.motion)
        columns = (self._memory[offsets + word] for word in range(window.start, window.start + window.words))
        return np.array([self._name((numbers, column.tobytes())) for column in columns], np.int32)

    def _name(self, value: object) -> int:
        if value not in self._named:
            self._named[value] = self._fresh(1)
        return self._named[value]

    def _fresh(self, count: int) -> int:
        self._terms += count
        if self._terms >> terms.TERM_BITS:
            raise UnprovedError(f"the proof would need more than {1 << terms.TERM_BITS:,} terms")
        return self._terms - count

    def _spend(self, steps: int) -> None:
        self._progress(self._steps, _MOST_STEPS)
        self._steps += steps
        if self._steps > _MOST_STEPS:
            raise UnprovedError(f"the proof would take more than {_MOST_STEPS:,} steps")


def _find_partner(loop: Loop, body: Sequence[Node], first: int) -> int | None:
    partners = (
        index
        for index, other in enumerate(body[first:], first)
        if isinstance(other, Loop) and (other.variable, other.count) == (loop.variable, loop.count)
        if writes_in_place(other)
    )
    return next(partners, None)


def _enter(side: _Side, number: int) -> _Side:
    for loop in side.body:
        assert isinstance(loop, Loop)
        return _Side(loop.body, {**side.rounds, loop.variable: SymbolicLoop(number, loop.start, loop.count)})
    return side
