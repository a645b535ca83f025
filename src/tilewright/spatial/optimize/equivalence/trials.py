"""Executing both programs on seeded tapes.

Programs that would run for long are shortened first: the same rounds are cut to the same length in both.
Every other loop, and so every tile, edge and buffer, still runs in full.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tilewright.progress import Progress
from tilewright.spatial.optimize.equivalence.proof import fault
from tilewright.spatial.optimize.equivalence.rounds import is_round, writes_in_place
from tilewright.spatial.program.model import BINARY32, SerialProgram, make_program
from tilewright.spatial.program.nodes import Loop, Node, measure
from tilewright.spatial.run.execute import execute

_MOST_INSTRUCTIONS = 1 << 29
_TAPES = ("mixed", "fractions", "bits")
_MOST_OVERRUN = 16
# Tapes take memory as well as time.
_INSTRUCTIONS_PER_TAPE_WORD = 64
_SEED = 0x7113
# Zeros of both signs, the least subnormal, the greatest number, infinities and NaNs.
_EDGES = [0, 1 << 31, 1, 0x7F7FFFFF, 0x7F800000, 0xFF800000, 0x7FC00000, 0xFFC12345]

# A round is known by the variables and counts of the loops down to it.
LoopPath = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Cut:
    loop: str
    count: int
    executed: int


@dataclass(frozen=True)
class TapeTrial:
    """A run of both programs on one tape. It is weak evidence if the output has few `distinct_words`."""

    tape: str
    output_words: int
    distinct_words: int


@dataclass(frozen=True)
class TapeTrials:
    """`instructions` are those of the original on one tape. Without `shortened` loops that is all of it."""

    instructions: int
    shortened: list[Cut]
    trials: list[TapeTrial]


def run_trials(
    original: SerialProgram,
    optimized: SerialProgram,
    progress: Progress,
    most_instructions: int = _MOST_INSTRUCTIONS,
) -> TapeTrials:
    counts = _choose_cuts(original.body, optimized.body, most_instructions)
    pair = [_shorten(program, counts) for program in (original, optimized)]
    if len({(program.input_words, program.output_words) for program in pair}) > 1:
        raise fault(original, "reads or sends another number of words")
    # What cannot be shortened runs in full, but only once.
    tapes = _TAPES if pair[0].instruction_count <= _MOST_OVERRUN * most_instructions else _TAPES[:1]
    total = len(tapes) * sum(program.instruction_count for program in pair)
    done = 0

    def advance(now: int, _: int) -> None:
        progress(done + now, total)

    advance(0, total)
    trials = []
    for kind in tapes:
        tape = _make_tape(kind, pair[0].input_words, original.arithmetic)
        outputs = []
        for program in pair:
            outputs.append(execute(program, tape, progress=advance).output)
            done += program.instruction_count
        if len(wrong := np.flatnonzero(outputs[0] != outputs[1])):
            raise fault(original, f"sends other bits as word {wrong[0]:,} on the tape of {kind}")
        trials.append(TapeTrial(kind, len(outputs[0]), _count_distinct(outputs[0])))
    cuts = [Cut(" / ".join(name for name, _ in path), path[-1][1], count) for path, count in counts.items()]
    return TapeTrials(pair[0].instruction_count, cuts, trials)


def _count_distinct(words: NDArray[np.uint32]) -> int:
    return int(np.count_nonzero(np.diff(np.sort(words)))) + (len(words) > 0)


def _make_tape(kind: str, words: int, arithmetic: str) -> NDArray[np.uint32]:
    """Fractions keep a learner finite, small integers serve as labels, and random bits test edge cases."""
    random = np.random.Generator(np.random.PCG64([_SEED, _TAPES.index(kind)]))
    if kind != "bits" and arithmetic == BINARY32:
        tape = random.random(words, np.float32).view(np.uint32)
    else:
        tape = random.integers(0, 1 << 32, words, np.uint32)
    if kind != "fractions":
        others = np.array(_EDGES if kind == "bits" else range(10), np.uint32)
        chosen = random.integers(0, 2 if kind == "mixed" else 16, words, np.uint8) == 0
        tape[chosen] = random.choice(others, np.count_nonzero(chosen))
    return tape


def _choose_cuts(body: Sequence[Node], other: Sequence[Node], most_instructions: int) -> dict[LoopPath, int]:
    """The rounds of a body share its allowance equally. Outer rounds are shortened before inner ones."""
    # Loops in place that share a path are cut together, so each must be a round and the other have no more.
    found = list(_loops_in_place(body, ()))
    extra = Counter(path for path, _ in _loops_in_place(other, ())) - Counter(path for path, _ in found)
    barred = {path for path, loop in found if not is_round(loop)} | set(extra)
    counts: dict[LoopPath, int] = {}

    def fit(nodes: Sequence[Node], path: LoopPath, allowance: int) -> int:
        """Cut the nodes, and give their new length."""
        length = _length(nodes)
        if length <= allowance:
            return length
        loops = [(_path_of(node, path), node) for node in nodes if isinstance(node, Loop) and is_round(node)]
        rounds = [(own, loop) for own, loop in loops if own not in barred]
        for own, loop in rounds:
            share = allowance // len(rounds)
            iteration = fit(loop.body, own, share // min(loop.count, 2))
            # Two iterations show that one hands its state to the next, so one is the last resort.
            count = min(loop.count, max(share // iteration, 2 if iteration <= most_instructions else 1))
            if count < loop.count:
                counts[own] = min(count, counts.get(own, count))
            length += count * iteration - _length([loop])
        return length

    fit(body, (), most_instructions)
    return dict(sorted(counts.items()))


def _length(body: Sequence[Node]) -> int:
    work = measure(body)
    return work.instructions + _INSTRUCTIONS_PER_TAPE_WORD * (work.input_words + work.output_words)


def _path_of(loop: Loop, parent: LoopPath) -> LoopPath:
    return (*parent, (loop.variable, loop.count))


def _loops_in_place(body: Sequence[Node], path: LoopPath) -> Iterator[tuple[LoopPath, Loop]]:
    for node in body:
        if isinstance(node, Loop) and writes_in_place(node):
            yield _path_of(node, path), node
            yield from _loops_in_place(node.body, _path_of(node, path))


def _cut(body: Sequence[Node], path: LoopPath, counts: Mapping[LoopPath, int]) -> tuple[Node, ...]:
    def cut(loop: Loop) -> Loop:
        own = _path_of(loop, path)
        if not any(key[: len(own)] == own for key in counts) or not writes_in_place(loop):
            return loop
        return replace(loop, count=counts.get(own, loop.count), body=_cut(loop.body, own, counts))

    return tuple(cut(node) if isinstance(node, Loop) else node for node in body)


def _shorten(program: SerialProgram, counts: Mapping[LoopPath, int]) -> SerialProgram:
    if not counts:
        return program
    return make_program(
        program.arithmetic, program.regions, _cut(program.body, (), counts), {}, name=program.name
    )
