"""Checks a sparse product block by block. Each leaves a note, for other shards and for after a kill."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from threading import Lock
from typing import Any

from tilewright.arithmetic.systems import EXACT, NumberSystem
from tilewright.errors import VerificationError
from tilewright.native.threads import Team
from tilewright.progress import Progress, counter
from tilewright.replay.areas import Rectangle
from tilewright.replay.outcome import rejection, worded_count
from tilewright.replay.overflow import Overflow, Wrap
from tilewright.replay.probabilistic import ERROR_BOUND
from tilewright.replay.sparse.diagnosis import diagnose, store_difference
from tilewright.replay.sparse.probabilistic import SparseTest, is_worth_testing
from tilewright.replay.sparse.subject import Differences, SparseSubject, differences
from tilewright.replay.sparse.sums import Replay
from tilewright.replay.verdict import LISTED_MISMATCHES, Errors, Mismatch
from tilewright.store.notes import WHOLE, NoteFolder, Share, key_of, share_of
from tilewright.store.sparse.tensor import SparseTensor


@dataclass(frozen=True)
class SparseOutcome:
    subject: SparseSubject
    errors: Errors
    overflow: Overflow
    diagnosis: dict[str, Any] | None = None
    difference: SparseTensor | None = None

    @property
    def verified(self) -> bool:
        return not self.errors.total

    @property
    def blames_claim(self) -> bool:
        return not self.verified and self.subject.claim_name is not None

    @property
    def wrong_rectangles(self) -> tuple[Rectangle, ...]:
        return self.errors.rectangles

    def document(self) -> dict[str, Any]:
        subject = self.subject
        return {
            "format": "tilewright.replay/1",
            "verified": self.verified,
            "method": subject.method,
            "error_bound": ERROR_BOUND if subject.method == "probabilistic" else 0,
            "output_root": subject.sums.root,
            "entries": subject.sums.count,
            **self.overflow.fields(subject.factors.system),
            "elements_checked": Rectangle.whole(subject.shape).size,
            "mismatch_count": self.errors.total,
            "first_mismatches": [mismatch._asdict() for mismatch in self.errors.first],
            **({"diagnosis": self.diagnosis} if self.diagnosis else {}),
        }

    def rejection(self) -> VerificationError:
        finding = worded_count(self.errors.total, Rectangle.whole(self.subject.shape).size)
        return rejection(self.document(), self.subject.claim_name, finding)


class SparseCheck:
    """`key` changes whenever the settings or the code do."""

    def __init__(self, subject: SparseSubject, key: str) -> None:
        self._subject, factors = subject, subject.factors
        self._notes, self._blocks = NoteFolder(subject.sums.store.blobs), factors.survey.blocks
        facts = key, subject.method, factors.left.index, factors.right.index, subject.sums.index
        self._keys = [key_of(*facts, rows.start, rows.stop) for rows in self._blocks]
        self._tests: dict[NumberSystem, SparseTest] = {}
        self._lock = Lock()
        self._wrapped_rows: list[int] = []

    def check_share(self, share: Share, progress: Progress) -> list[Any]:
        """For each block of the share: how many elements are wrong, the first ones, and its first wrap."""
        factors, own = self._subject.factors, share_of(len(self._blocks), share)
        each = factors.survey.terms // len(self._blocks)
        advance, verdicts = counter(progress, each * len(own)), {}

        def check(_: int, index: int) -> None:
            note = self._notes.get(self._keys[index], lambda: self._verdict(self._blocks[index]))
            *_found, wrap = verdicts[index] = json.loads(note)
            self._wrapped_rows += wrap[:1] if wrap else []
            advance(each)

        with Team(factors.lanes) as team:
            team.run(check, own)
        return [verdicts[index] for index in own]

    def outcome(
        self, progress: Progress, with_difference: bool = False, keeps_passed: bool = False
    ) -> SparseOutcome:
        """Checks whatever no shard has. The notes then go, so that another run checks everything again.

        `keeps_passed` leaves those of a product that is right.
        """
        subject = self._subject
        counts, firsts, wraps = zip(*self.check_share(WHOLE, progress), strict=True)
        wrong = [rows for rows, count in zip(self._blocks, counts, strict=True) if count]
        errors = Errors(
            sum(counts),
            tuple(Mismatch(*each) for first in firsts for each in first)[:LISTED_MISMATCHES],
            tuple(Rectangle(rows.start, rows.stop, 0, subject.shape[1]) for rows in wrong),
        )

        def wrong_elements() -> Iterator[Differences]:
            for rows in wrong:
                yield from differences(Replay(subject).entries(rows), subject.claimed(rows))

        outcome = SparseOutcome(
            subject,
            errors,
            Overflow(not subject.may_wrap, next((Wrap(*wrap) for wrap in wraps if wrap), None)),
            diagnose(subject, wrong_elements()) if wrong and subject.claim_name else None,
            store_difference(subject, wrong_elements()) if with_difference else None,
        )
        for key in () if keeps_passed and not wrong else self._keys:
            self._notes.blobs.remove(self._notes.name(key))
        return outcome

    def _verdict(self, rows: range) -> bytes:
        subject = self._subject
        seeks_wrap = subject.may_wrap and rows.start <= min(self._wrapped_rows, default=rows.start)
        replay, count, first = Replay(subject, seeks_wrap), 0, list[Any]()
        if not self._passes_test(rows, seeks_wrap):
            for positions, *values in differences(replay.entries(rows), subject.claimed(rows)):
                count += len(positions)
                listed = positions[: LISTED_MISMATCHES - len(first)].tolist()
                first += [
                    (*divmod(at, subject.shape[1]), *pair) for at, *pair in zip(listed, *values, strict=False)
                ]
        return json.dumps([count, first, replay.wrap]).encode()

    def _passes_test(self, rows: range, seeks_wrap: bool) -> bool:
        """The test in the true integers is the cheapest, and also shows that nothing wrapped."""
        subject, system = self._subject, self._subject.factors.system
        # A residue that is not reduced would pass.
        if subject.method != "probabilistic" or any(system.reduce(end) != end for end in subject.sums.extent):
            return False
        if seeks_wrap or not (subject.may_wrap or system.reduce(subject.bound) != subject.bound):
            system = EXACT
        if not is_worth_testing(subject, system):
            return False
        with self._lock:
            if system not in self._tests:
                self._tests[system] = SparseTest(subject, system)
        return self._tests[system].passes(rows)
