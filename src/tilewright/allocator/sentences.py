"""An allocation in words, as one argument: the verdict, the peak, the proof and then the repairs."""

from collections.abc import Iterator
from typing import Any

from tilewright.allocator.problem import CHIP_TOP, Problem
from tilewright.allocator.result import Allocation, Peak, Proof, Repairs

MAX_LISTED = 12
_LARGEST_NAMED = 3


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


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
        return problem.name(index) + (f" with its alias{'es' * (aliases > 1)}" if aliases else "")

    return listing([name(index) for index in indices if not problem.buffers[index].alias], conjunction)


def describe(answer: Allocation, problem: Problem) -> list[str]:
    peak = [_peak(answer.peak, problem)] if answer.peak and answer.peak.bytes else []
    if answer.proof and answer.repairs:
        proof, repairs = answer.proof, answer.repairs
        reason = [proof.explanation, *_extent(proof, repairs, problem)]
        amount = [*peak, *_more_memory(answer, repairs)]
        argument = (
            [*amount, "Part of the shortfall can be checked by hand.", *reason]
            if _counts_only_part(proof, answer)
            else [*reason, *amount]
        )
        sentences = [_shortfall(answer, problem), *argument, *_fewer_buffers(proof, repairs, problem)]
    elif answer.status == "placed":
        sentences = [*(_cost(answer, problem) if len(problem.memories) > 1 else _height(answer)), *peak]
    else:
        return [f"Unknown. {answer.reason}", *peak]
    if answer.timed_out:
        sentences.append("The time limit cut the search short; a longer one may find more.")
    return sentences


def _peak(peak: Peak, problem: Problem) -> str:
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


def _height(answer: Allocation) -> list[str]:
    verdict = f"Placed {plural(answer.buffer_count, 'buffer')} with a height of {answer.height:,}"
    if answer.capacity is not None:
        return [f"{verdict}, within the capacity of {answer.capacity:,}."]
    if answer.height is None or answer.lower_bound is None or answer.optimal:
        return [f"{verdict}, which is the least possible."]
    excess = plural(answer.height - answer.lower_bound, "byte")
    return [f"{verdict}.", f"That is {excess} above the proved lower bound of {answer.lower_bound:,}."]


def _cost(answer: Allocation, problem: Problem) -> Iterator[str]:
    verdict = f"Placed {plural(answer.buffer_count, 'buffer')} at a cost of {answer.cost:,}"
    if answer.optimal:
        yield f"{verdict}, which is the least possible."
    else:
        yield f"{verdict}. No placement costs less than {answer.cost_bound:,}."
    places = list(zip(problem.buffers, answer.addresses or (), answer.memories or (), strict=True))
    for memory in problem.memories:
        ends = [address + buffer.size for buffer, address, name in places if name == memory.name]
        height = f", with a height of {max(ends):,} out of {memory.capacity:,}" if ends else ""
        yield f"Memory {memory.name} has {plural(len(ends), 'buffer')}{height}."


def _shortfall(answer: Allocation, problem: Problem) -> str:
    if answer.shortfall_bytes is not None:
        return f"Infeasible: {plural(answer.shortfall_bytes, 'byte')} short."
    if answer.shortfall_bounds:
        return "Infeasible: between {:,} and {:,} bytes short.".format(*answer.shortfall_bounds)
    return "Infeasible in these memories." if len(problem.memories) > 1 else "Infeasible at any capacity."


def _counts_only_part(proof: Proof, answer: Allocation) -> bool:
    count, shortfall = proof.count, answer.shortfall_bytes or min(answer.shortfall_bounds or [0])
    return bool(
        count and count.memory and count.unit == "bytes" and count.needed - count.available < shortfall
    )


def _extent(proof: Proof, repairs: Repairs, problem: Problem) -> Iterator[str]:
    """Where no single drop helps, that the proof needs each buffer would sound as if one did."""
    if not proof.irreducible:
        yield "Fewer of these buffers may be enough to show it."
    elif repairs.drop_one and sum(not problem.buffers[index].alias for index in proof.buffers) > 2:
        yield "That argument needs every one of these buffers."


def _more_memory(answer: Allocation, repairs: Repairs) -> Iterator[str]:
    if (capacity := repairs.least_capacity) is not None:
        found = "" if answer.shortfall_bytes is not None else " found"
        beyond = f", but the chip's memory ends at {CHIP_TOP:,}" if repairs.exceeds_chip else ""
        yield f"The least capacity{found} that fits is {capacity:,}{beyond}."


def _fewer_buffers(proof: Proof, repairs: Repairs, problem: Problem) -> Iterator[str]:
    pinned = [bool(problem.pins(index)) for index in proof.buffers if not problem.buffers[index].alias]
    if repairs.drop_one:
        yield f"The rest fits if buffer {names(problem, repairs.drop_one, 'or')} is dropped."
    if repairs.drop_undecided:
        yield f"Whether dropping buffer {names(problem, repairs.drop_undecided, 'or')} helps is open."
    if not (repairs.drop_one or repairs.drop_undecided):
        if all(pinned):
            yield "No spill can help, since pinned buffers stay. Move a pin, or leave its offset blank."
        else:
            unpinned = " that is not pinned" * any(pinned)
            yield f"More than one buffer{unpinned} must go for the rest to fit."
    if repairs.spill:
        roots = [index for index in repairs.spill if not problem.buffers[index].alias]
        roots.sort(key=lambda index: -problem.buffers[index].size)
        size = plural(sum(problem.buffers[index].size for index in roots), "byte")
        yield f"Spilling {plural(len(roots), 'buffer')} of {size} in all is enough: {names(problem, roots)}."
