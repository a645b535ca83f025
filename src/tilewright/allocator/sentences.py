"""The parts of an allocation in words."""

from collections.abc import Iterator
from typing import Any

from tilewright.allocator.problem import Problem
from tilewright.allocator.result import ArenaPlan, Measurement, Peak, Proof, Repairs, Split
from tilewright.formats.units import plural

MAX_LISTED = 12
_LARGEST_NAMED = 3


def listing(items: list[Any], conjunction: str = "and") -> str:
    """Items as a sentence lists them, with a count in place of the end of a long list."""
    words = [str(item) for item in items[:MAX_LISTED]]
    if len(items) > MAX_LISTED:
        words.append(f"{len(items) - MAX_LISTED:,} more")
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else words[0]


def names(problem: Problem, indices: list[int], conjunction: str = "and") -> str:
    """Roots by their ids. A root stands for its aliases too."""

    def name(index: int) -> str:
        aliases = len(problem.family(index)) - 1
        return problem.name(index) + (f" with its alias{'es' if aliases > 1 else ''}" if aliases else "")

    roots = [index for index in indices if not problem.buffers[index].alias]
    if len(roots) > MAX_LISTED:
        roots.sort(key=lambda index: -problem.buffers[index].size)
    return listing([name(index) for index in roots], conjunction)


def describe_peak(peak: Peak, problem: Problem) -> str:
    opening = f"The peak is {plural(peak.bytes, 'byte')} at step {peak.step}"
    if len(peak.buffers) == 1:
        return f"{opening}, all in buffer {problem.name(peak.buffers[0])}."
    largest = []
    for index in peak.buffers[:_LARGEST_NAMED]:
        buffer = problem.buffers[index]
        unheld = sum(
            head + tail for lower, upper, head, tail in buffer.pieces() if lower <= peak.step < upper
        )
        largest.append(f"{problem.name(index)} ({plural(buffer.size - unheld, 'byte')})")
    which = ":" if len(largest) == len(peak.buffers) else ", of which the largest are"
    return f"{opening}, in {len(peak.buffers):,} buffers{which} {listing(largest)}."


def describe_proof_size(proof: Proof, repairs: Repairs, problem: Problem) -> Iterator[str]:
    """Whether the proof is minimal. That is left unsaid if it would suggest that one drop is enough."""
    if not proof.irreducible:
        yield "Fewer of these buffers may be enough to show it."
    elif repairs.drop_one and sum(not problem.buffers[index].alias for index in proof.buffers) > 2:
        yield "That argument needs every one of these buffers."


def describe_drops(proof: Proof, repairs: Repairs, problem: Problem) -> Iterator[str]:
    pinned = [bool(problem.pins(index)) for index in proof.buffers if not problem.buffers[index].alias]
    if repairs.drop_one:
        yield f"The rest fits if buffer {names(problem, repairs.drop_one, 'or')} is dropped."
    if repairs.drop_undecided:
        yield f"Whether dropping buffer {names(problem, repairs.drop_undecided, 'or')} helps is open."
    if not (repairs.drop_one or repairs.drop_undecided):
        if all(pinned):
            yield "No spill can help, since pinned buffers stay. Move a pin, or leave its offset blank."
        else:
            unpinned = " that is not pinned" if any(pinned) else ""
            yield f"More than one buffer{unpinned} must go for the rest to fit."
    if repairs.spill:
        roots = [index for index in repairs.spill if not problem.buffers[index].alias]
        roots.sort(key=lambda index: -problem.buffers[index].size)
        size = plural(sum(problem.buffers[index].size for index in roots), "byte")
        yield f"Spilling {plural(len(roots), 'buffer')} of {size} in all is enough: {names(problem, roots)}."


def describe_split(split: Split) -> Iterator[str]:
    if not split.regions:
        yield f"The model is not split. {split.reason}"
        return
    runs = [
        f"{each.first}{f' to {each.last}' if each.last > each.first else ''} in {each.strips} strips"
        for each in split.regions
    ]
    yield f"The model is split, to run operators {listing(runs)}."
    before, after = split.multiply_adds_before, split.multiply_adds_after
    work = f"{split.extra_work:.1%} more multiply-adds ({after:,} in place of {before:,})"
    yield (
        f"That takes {work if after > before else 'no more multiply-adds'}, "
        f"{split.operators_after:,} operators in place of {split.operators_before:,}, "
        f"and a file that is {split.file_bytes_after - split.file_bytes_before:,} bytes larger."
    )
    if split.new_operators:
        yield f"The firmware must now also register {listing(split.new_operators)}."
    else:
        yield "The firmware needs no operator that it does not already register."


def describe_arena(plan: ArenaPlan) -> Iterator[str]:
    if not plan.written:
        yield f"The model is unchanged. {plan.reason}"
        if plan.total_before:
            yield f"It loads in an arena of {plan.total_before:,} bytes."
        return
    saved = plan.head_before - plan.head_after
    yield f"With the plan, the head of the arena {_change(plan.head_before, plan.head_after)}."
    if plan.total_before and plan.total_after:
        saved = min(saved, plan.total_before - plan.total_after)
        yield f"The whole arena in which the model loads {_change(plan.total_before, plan.total_after)}."
    yield (
        "That counts the reference kernels' scratch, and any that is stated. A target's own kernels may ask "
        f"for more. If one needs over {saved:,} bytes, it could undo the gain: state it with scratch."
    )
    yield (
        "A planned model does not load with the linear planner, which debugging with all tensors kept uses. "
        "Debug with the original."
    )


def _change(before: int, after: int) -> str:
    if before == after:
        return f"stays at {before:,} bytes"
    return f"goes from {before:,} to {after:,} bytes, which saves {1 - after / before:.0%}"


def describe_measurement(measured: Measurement | str, plan: ArenaPlan | None, is_split: bool) -> str:
    if isinstance(measured, str):
        unchecked = (
            " So nothing has compared the split model's outputs with the original's." if is_split else ""
        )
        return f"The real arena was not measured in TFLite Micro: {measured}.{unchecked}"
    opening = "Measured in TFLite Micro with this machine's reference kernels, the whole arena"
    before = f"{measured.total_before:,} bytes (head {measured.head_before:,})"
    is_larger = plan and plan.total_after and measured.total_after > plan.total_after
    caution = " This interpreter needs more than was computed, so use its figure." if is_larger else ""
    if measured.total_before == measured.total_after:
        return f"{opening} stays at {before}.{caution}"
    outputs = (
        f"The outputs of {plural(measured.invocations, 'invocation')} are the same."
        if measured.invocations
        else "The model does not run on noise, so its outputs were not compared."
    )
    after = f"{measured.total_after:,} (head {measured.head_after:,})"
    return f"{opening} goes from {before} to {after}. {outputs}{caution}"
