"""Executing both programs on seeded tapes, and on the user's own.

Programs that would run for long are shortened first: the same rounds are cut to the same length in both.
Every other loop, and so every tile, edge and buffer, still runs in full.

A learner's labels hide most errors, and on random numbers they are often all alike. So one trial runs on
fingerprints: each operation hashes its operands, and any change to a word's formula changes the word.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tilewright.progress import Progress
from tilewright.spatial.optimize.equivalence.proof import fault
from tilewright.spatial.optimize.equivalence.rounds import align_rounds, is_round, writes_in_place
from tilewright.spatial.program.model import BINARY32, SerialProgram, make_program
from tilewright.spatial.program.nodes import Loop, Node, measure
from tilewright.spatial.run.execute import execute
from tilewright.spatial.run.semantics import FINGERPRINTS

# What rounds are shortened to fit, beside a proof and without one.
INSTRUCTIONS_IF_PROVED, INSTRUCTIONS_IF_UNPROVED = 1 << 29, 1 << 35
_TAPES = ("mixed", "fractions", "bits", FINGERPRINTS)
# A longer run is made on fingerprints alone.
_MOST_ON_NUMBERS = 1 << 33
# The second iteration uses what the first carries over, and the third what was computed from that.
_FEWEST_ITERATIONS = 3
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
    """`instructions` are those of the original on a seeded tape: all of it, unless loops are `shortened`."""

    instructions: int
    shortened: list[Cut]
    trials: list[TapeTrial]


def run_trials(
    original: SerialProgram,
    optimized: SerialProgram,
    progress: Progress,
    most_instructions: int,
    own_tape: NDArray[np.uint32] | None = None,
) -> TapeTrials:
    """The programs are never shortened for `own_tape`."""
    aligned = replace(original, body=align_rounds(original.body, optimized.body))
    counts = _choose_cuts(aligned.body, optimized.body, most_instructions)
    short = [_shorten(aligned, counts), _shorten(optimized, counts)] if counts else [original, optimized]
    if len({(program.input_words, program.output_words) for program in short}) > 1:
        raise fault(original, "reads or sends another number of words")
    pairs = {FINGERPRINTS: [replace(program, arithmetic=FINGERPRINTS) for program in short]}
    if short[0].instruction_count <= _MOST_ON_NUMBERS:
        pairs = {kind: pairs.get(kind, short) for kind in _TAPES}
    if own_tape is not None:
        pairs["own"] = [original, optimized]
    total = sum(program.instruction_count for pair in pairs.values() for program in pair)
    done = 0

    def advance(now: int, _: int) -> None:
        progress(done + now, total)

    advance(0, total)
    trials = []
    for kind, pair in pairs.items():
        tape = own_tape if kind == "own" and own_tape is not None else _make_tape(kind, pair[0])
        outputs = []
        for program in pair:
            outputs.append(execute(program, tape, progress=advance).output)
            done += program.instruction_count
        if len(wrong := np.flatnonzero(outputs[0] != outputs[1])):
            raise fault(original, f"sends other bits as word {wrong[0]:,} in the trial `{kind}`")
        trials.append(TapeTrial(kind, len(outputs[0]), _count_distinct(outputs[0])))
    cuts = [Cut(" / ".join(name for name, _ in path), path[-1][1], count) for path, count in counts.items()]
    return TapeTrials(short[0].instruction_count, cuts, trials)


def _count_distinct(words: NDArray[np.uint32]) -> int:
    return int(np.count_nonzero(np.diff(np.sort(words)))) + (len(words) > 0)


def _make_tape(kind: str, program: SerialProgram) -> NDArray[np.uint32]:
    """Fractions keep a learner finite, small integers serve as labels, and random bits test edge cases."""
    random = np.random.Generator(np.random.PCG64([_SEED, _TAPES.index(kind)]))
    words = program.input_words
    if kind != "bits" and program.arithmetic == BINARY32:
        tape = random.random(words, np.float32).view(np.uint32)
    else:
        tape = random.integers(0, 1 << 32, words, np.uint32)
    if kind in ("mixed", "bits"):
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
            iteration = fit(loop.body, own, share // min(loop.count, _FEWEST_ITERATIONS))
            count = min(loop.count, max(share // iteration, _FEWEST_ITERATIONS))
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
    return make_program(
        program.arithmetic, program.regions, _cut(program.body, (), counts), {}, name=program.name
    )
