"""Optimizes a serial program, and checks the result before it is returned."""

import sys
from dataclasses import asdict, dataclass, field, fields
from os import PathLike
from typing import Any, Literal

from tilewright.files import write_bytes
from tilewright.progress import Progress, no_progress
from tilewright.spatial.api import (
    Source,
    load_program,
    program_bytes,
    require_serial,
    without_garbage_collection,
)
from tilewright.spatial.cost.score import Score, score_serial
from tilewright.spatial.optimize.budget import Budget
from tilewright.spatial.optimize.equivalence.proof import MOST_EXPANDED, UnprovedError, fault, prove
from tilewright.spatial.optimize.equivalence.trials import (
    INSTRUCTIONS_IF_PROVED,
    INSTRUCTIONS_IF_UNPROVED,
    TapeTrials,
    run_trials,
)
from tilewright.spatial.optimize.equivalence.visits import count_visits, visit_limit
from tilewright.spatial.optimize.passes.block import UntiledLoop
from tilewright.spatial.optimize.search import Saving, find_cheapest
from tilewright.spatial.program.model import BINARY32, SerialProgram
from tilewright.spatial.run.api import TapeSource, load_tape
from tilewright.urls.url import as_path


@dataclass(frozen=True)
class EquivalenceProof:
    """`method` is `expansion` or `induction` when proved. Otherwise `reason` says what stood in the way."""

    proved: bool
    method: str | None = None
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class Optimization:
    """The fields of optimization.json, then the optimized program and its score."""

    energy_before_fj: int
    energy_after_fj: int
    saving_fj: int
    cycles_before: int
    cycles_after: int
    passes: list[Saving]
    timed_out: bool
    untiled_loops: list[UntiledLoop]
    evidence: Literal["proved", "strong", "partial"]
    proof: EquivalenceProof
    execution: TapeTrials
    initialization_proof_visits: int | None
    initialization_proof_limit: int
    submittable: bool
    program: SerialProgram = field(repr=False)
    score: Score = field(repr=False)

    def document(self) -> dict[str, Any]:
        members = {member.name: getattr(self, member.name) for member in fields(self) if member.repr}
        members["passes"] = [asdict(saving) for saving in self.passes]
        members["untiled_loops"] = [asdict(loop) for loop in self.untiled_loops]
        members |= {"proof": asdict(self.proof), "execution": asdict(self.execution)}
        return {"format": "tilewright.optimization/1", **members}

    def save(self, path: str | PathLike[str]) -> None:
        """Write the program in upstream's layout, gzipped if the name ends in `.gz`."""
        write_bytes(as_path(path), program_bytes(self.program))


def optimize(source: Source, time_limit: float = 120, *, tape: TapeSource | None = None) -> Optimization:
    """A serial program that sends the same bits on every tape for less energy, or at worst the same.

    `source` is the path of a program or its parsed JSON. `time_limit` is for the search, in seconds of
    counted work. Both programs also run in full on `tape`, if there is one. The result has the fields of
    optimization.json as attributes, the new program's `score`, and `save(path)` to write it.
    """
    program = load_program(source)
    return optimize_program(require_serial(program, program.name), time_limit, tape)


def optimize_program(
    original: SerialProgram,
    time_limit: float,
    tape: TapeSource | None = None,
    searching: Progress = no_progress,
    proving: Progress = no_progress,
    executing: Progress = no_progress,
) -> Optimization:
    """`searching` and `proving` count work toward their limits, and `executing` the trials' instructions."""
    budget = Budget(time_limit, searching)
    own_tape = None if tape is None else load_tape(original, tape)[0]
    within_limit = count_visits(original) is not None
    # The check handles a long program by its rounds, so it must find them where they were.
    pin_rounds = original.instruction_count > MOST_EXPANDED
    with without_garbage_collection():
        optimized, savings, untiled_loops = find_cheapest(
            original, budget, within_limit=within_limit, pin_rounds=pin_rounds
        )
    before, after = score_serial(original), score_serial(optimized)
    visits = count_visits(optimized)
    saving = before.energy_fj - after.energy_fj
    for holds, otherwise in (
        (saving >= 0, "is dearer than the original"),
        (saving == sum(each.saving_fj for each in savings), "does not save what its passes claim"),
        (visits is not None or optimized.body == original.body, "is too long for upstream's proof"),
    ):
        if not holds:
            raise fault(original, otherwise)
    proof = _try_proof(original, optimized, proving)
    most = INSTRUCTIONS_IF_PROVED if proof.proved else INSTRUCTIONS_IF_UNPROVED
    # Rounds that the passes were free to move cannot be cut alike in both programs.
    execution = run_trials(original, optimized, executing, most if pin_rounds else sys.maxsize, own_tape)
    return Optimization(
        energy_before_fj=before.energy_fj,
        energy_after_fj=after.energy_fj,
        saving_fj=saving,
        cycles_before=before.cycles,
        cycles_after=after.cycles,
        passes=savings,
        timed_out=budget.timed_out,
        untiled_loops=untiled_loops,
        evidence="proved" if proof.proved else "partial" if execution.shortened else "strong",
        proof=proof,
        execution=execution,
        initialization_proof_visits=visits,
        initialization_proof_limit=visit_limit(optimized),
        submittable=visits is not None and optimized.arithmetic == BINARY32,
        program=optimized,
        score=after,
    )


def _try_proof(original: SerialProgram, optimized: SerialProgram, progress: Progress) -> EquivalenceProof:
    try:
        return EquivalenceProof(True, method=prove(original, optimized, progress))
    except UnprovedError as error:
        return EquivalenceProof(False, reason=str(error))
