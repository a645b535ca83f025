"""A program's score, field for field as upstream's scorer gives it."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, ClassVar

import numpy as np

from tilewright.spatial import machine
from tilewright.spatial.cost.pricing import Ledger, price_program, total
from tilewright.spatial.cost.profile import Profile, make_profile
from tilewright.spatial.program.model import MODEL_SPEC_COMMIT, SerialProgram
from tilewright.spatial.program.nodes import Loop, Node
from tilewright.spatial.program.serialize import serial_bytes, sorted_bytes
from tilewright.spatial.program.trace import COMPONENTS

# The score format fixes these strings.
_MODEL_URL = (
    f"https://github.com/cybertronai/simplified-dally-model/blob/{MODEL_SPEC_COMMIT}"
    "/models/spatial-computer/README.md"
)
_SCHEDULE = (
    "Expand original affine loops in lexicographic iteration order. Complete every access before starting "
    "the next. Each normal instruction runs on P(125,0), reading listed sources then writing destination. "
    "Lower kth recv to P(k mod250,0):recv stage; P(125,0):copy original_dst,stage. Lower qth send to "
    "P(125,0):copy stage,original_src; P(q mod250,0):send stage. Route remote requests horizontally then "
    "vertically; responses retrace. Global serialization defines access/transfer cycle starts by prefix sums "
    "of blocking latencies; no contention or waiting queues occur."
)
_SCOPE = (
    "Program/schema/address/initialization validation, physical placement, affine access histograms, exact "
    "integer costs, port counts and program/placement hashing; excludes program generation, JSON/file I/O "
    "and numerical accuracy execution"
)


class ScoreFields:
    bound_scope: ClassVar[str]  # What the lower bound on energy holds for, to follow the word "any".

    def document(self) -> dict[str, Any]:
        """score.json."""
        return deepcopy({name: value for name, value in vars(self).items() if name != "profile"})


@dataclass(frozen=True, kw_only=True, repr=False)
class Score(ScoreFields):
    """The fields of score.json, and the `profile` that breaks its totals down."""

    bound_scope = "placement of these instructions"

    model: str = "spatial-computer pitch128 / instruction-set v4"
    model_spec_commit: str = MODEL_SPEC_COMMIT
    model_url: str = _MODEL_URL
    score_kind: str = "exact static counts of a globally serialized legal schedule"
    numeric_execution_checked_by_scorer: bool = False
    program_sha256: str
    configuration: Any
    energy_fj: int
    energy_mj: float
    word_node_hops: int
    cycles: int
    time_ms: float
    time_ns: int
    components: dict[str, dict[str, int]]
    logical_instructions: dict[str, int]
    executed_instructions: dict[str, int]
    total_executed_instructions: int
    input_tape_words: int
    output_tape_words: int
    per_port_words: dict[str, list[int]]
    program_scratch_words: int
    stage_scratch_words: int = machine.PORTS
    peak_allocated_scratch_words: int
    peak_allocated_scratch_bytes: int
    peak_initialized_program_words: int
    memory_tiles: int
    max_tile_scratch_words: int
    compute_processor: list[int] = field(default_factory=lambda: [machine.CORE_COLUMN, 0])
    instruction_issuing_processors: int
    max_simultaneous_outstanding_accesses: int = 1
    max_simultaneous_instructions: int = 1
    stage_local_coordinate: list[int] = field(default_factory=machine.CELL_COORDINATES[0].tolist)
    placement_sha256: str
    schedule: str = _SCHEDULE
    time_to_score_scope: str = _SCOPE
    program_file_sha256: str
    profile: Profile

    def __repr__(self) -> str:
        return f"Score(energy_fj={self.energy_fj}, cycles={self.cycles}, ...)"


def score_serial(program: SerialProgram) -> Score:
    """Exact energy and cycles under the default placement, without expanding any loop.

    `program_file_sha256` is the digest of `serial_bytes`, whatever layout the program was read from.
    """
    return score_ledger(program, price_program(program))


def score_ledger(program: SerialProgram, ledger: Ledger) -> Score:
    """The score of a program that has been priced already."""
    profile = make_profile(program, ledger)
    words, received, sent = program.words, program.input_words, program.output_words
    logical = count_ops(program.body)
    executed = logical | {"copy": logical.get("copy", 0) + received + sent}
    held = machine.words_per_tile(words)
    stages = machine.FIRST_CELL[: len(held)]
    busy_ports = min(machine.PORTS, max(received, sent))
    return Score(
        program_sha256=sha256(sorted_bytes(program)).hexdigest(),
        configuration=program.metadata,
        energy_fj=profile.energy_fj,
        energy_mj=profile.energy_fj / 1e12,
        word_node_hops=profile.energy_fj,
        cycles=profile.cycles,
        time_ms=profile.cycles / 1e6,
        time_ns=profile.cycles,
        components=_components(ledger),
        logical_instructions=logical,
        executed_instructions=executed,
        total_executed_instructions=sum(executed.values()),
        input_tape_words=received,
        output_tape_words=sent,
        per_port_words={
            "input": machine.words_per_port(received).tolist(),
            "output": machine.words_per_port(sent).tolist(),
        },
        program_scratch_words=words,
        peak_allocated_scratch_words=words + machine.PORTS,
        peak_allocated_scratch_bytes=4 * (words + machine.PORTS),
        peak_initialized_program_words=program.initialized_words,
        memory_tiles=machine.PORTS + int(np.count_nonzero(stages == 0)),
        max_tile_scratch_words=int((held + stages).max()),
        instruction_issuing_processors=busy_ports + (busy_ports <= machine.CORE_COLUMN),
        placement_sha256=machine.placement_sha256(words),
        program_file_sha256=sha256(serial_bytes(program)).hexdigest(),
        profile=profile,
    )


def count_ops(body: Sequence[Node]) -> dict[str, int]:
    """Executions of each opcode, in order of first appearance."""
    counts: dict[str, int] = {}
    for node in body:
        if isinstance(node, Loop):
            for op, count in count_ops(node.body).items():
                counts[op] = counts.get(op, 0) + node.count * count
        else:
            counts[node.op] = counts.get(node.op, 0) + 1
    return counts


def _components(ledger: Ledger) -> dict[str, dict[str, int]]:
    components = {}
    for index, name in enumerate(COMPONENTS):
        cost = total(cost for account, cost in ledger.accounts.items() if account.component == index)
        components[name] = {
            "scratch_accesses": cost.accesses,
            "energy_fj": cost.energy_fj,
            "cycles": cost.cycles,
        }
    for name, cost in (("input", total(ledger.inputs)), ("output", total(ledger.outputs))):
        components[f"{name}_stage_and_tape"] = {
            "stage_scratch_accesses": cost.accesses,
            "tape_instructions": cost.accesses,
            "energy_fj": cost.energy_fj,
            "cycles": cost.cycles,
        }
    return components
