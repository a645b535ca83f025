"""The score of a many-core program."""

from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.spatial.cost.score import ScoreFields, count_ops
from tilewright.spatial.parallel.cells import price_cells, words_held
from tilewright.spatial.parallel.files import parallel_bytes
from tilewright.spatial.parallel.model import MAX_PRICING_EFFORT, TOO_MANY_PATTERNS, ParallelProgram
from tilewright.spatial.parallel.nodes import TILES
from tilewright.spatial.parallel.profile import ParallelProfile, known_sum, make_profile
from tilewright.spatial.parallel.sums import WorkBudget, WorkLimitError
from tilewright.spatial.parallel.timing import Timing, time_program, why_unknown
from tilewright.spatial.program.model import MODEL_SPEC_COMMIT


@dataclass(frozen=True, kw_only=True, repr=False)
class ParallelScore(ScoreFields):
    """The fields of score.json, and the `profile` that breaks its totals down.

    The energy is always exact. So are the times, unless `status` is `unknown`: then they are None.
    `cores` leaves out those that only receive and send; `instruction_issuing_processors` has them too.
    """

    bound_scope = "order of the regions"

    format: str = "tilewright.chip-score/1"
    model_spec_commit: str = MODEL_SPEC_COMMIT
    program_sha256: str
    configuration: Any
    contention: str
    status: str
    reason: str | None
    energy_fj: int
    energy_mj: float
    cycles: int | None
    time_ms: float | None
    cores: int
    instruction_issuing_processors: int
    busy_cycles: int
    stall_cycles: int | None
    executed_instructions: dict[str, int]
    total_executed_instructions: int
    input_tape_words: int
    output_tape_words: int
    peak_allocated_scratch_words: int
    peak_allocated_scratch_bytes: int
    memory_tiles: int
    max_tile_scratch_words: int
    profile: ParallelProfile

    def __repr__(self) -> str:
        return f"ParallelScore(energy_fj={self.energy_fj}, cycles={self.cycles}, cores={self.cores}, ...)"


def score_parallel(program: ParallelProgram) -> ParallelScore:
    """Exact energy and cycles. Refuses a conflict under `reject`."""
    return make_score(program, cell_energy(program), time_program(program))


def cell_energy(program: ParallelProgram) -> NDArray[Any]:
    """The cell energy of each use, which is the only part of a score that the order of regions changes."""
    dtype = program.traffic.travel_fj.dtype
    try:
        return price_cells(program.regions, program.uses, dtype, WorkBudget(MAX_PRICING_EFFORT))
    except WorkLimitError:
        raise TilewrightError(f"{program.name}, {TOO_MANY_PATTERNS}") from None


def make_score(program: ParallelProgram, cell_fj: NDArray[Any], timing: Timing) -> ParallelScore:
    profile, held = make_profile(program, cell_fj, timing), words_held(program.regions)
    return ParallelScore(
        program_sha256=sha256(parallel_bytes(program)).hexdigest(),
        configuration=program.metadata,
        contention=program.contention,
        status="unknown" if profile.cycles is None else "exact",
        reason=why_unknown(program, timing),
        energy_fj=profile.energy_fj,
        energy_mj=profile.energy_fj / 1e12,
        cycles=profile.cycles,
        time_ms=None if profile.cycles is None else profile.cycles / 1e6,
        cores=_count_computing_cores(program),
        instruction_issuing_processors=len(profile.cores),
        busy_cycles=sum(phase.busy_cycles for phase in profile.phases),
        stall_cycles=known_sum([phase.stall_cycles for phase in profile.phases]),
        executed_instructions=count_ops(program.serial.body),
        total_executed_instructions=program.instruction_count,
        input_tape_words=program.input_words,
        output_tape_words=program.output_words,
        peak_allocated_scratch_words=program.words,
        peak_allocated_scratch_bytes=4 * program.words,
        memory_tiles=int(np.count_nonzero(held)),
        max_tile_scratch_words=int(held.max()),
        profile=profile,
    )


def _count_computing_cores(program: ParallelProgram) -> int:
    grids = {
        site.task.cores
        for phase in program.phases
        for site in phase.tasks
        if site.work.instructions > site.work.input_words + site.work.output_words
    }
    computing = np.zeros(TILES, bool)
    for grid in grids:
        computing[grid.tiles()] = True
    return int(computing.sum())
