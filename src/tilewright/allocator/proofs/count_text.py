"""A count in words, so that it can be checked by hand."""

from tilewright.allocator.problem import Problem
from tilewright.allocator.result import Count
from tilewright.allocator.sentences import MAX_LISTED, listing, names
from tilewright.allocator.solvers.counting import bytes_held
from tilewright.allocator.solvers.instance import Instance, stretches
from tilewright.allocator.solvers.normalize import Normalized
from tilewright.formats.units import plural


def describe_count(normalized: Normalized, found: Count, shortfall: int | None) -> str:
    """`found` is about the normalized problem. Its excess is stated unless it differs from `shortfall`."""
    problem, count = normalized.source, normalized.count(found)
    if not count.memory:
        return _why_nowhere(normalized, found.buffers[0])
    who, memory = names(problem, count.buffers), _memory(problem, count)
    causes = "sizes, classes and lifetimes" if problem.tile else "sizes and constraints"
    confined = f"their {causes} confine them to {memory}"
    several = sum(start < end for start, end in count.memory) > 1
    has, touches = ("have", "touch") if several else ("has", "touches")
    if count.step is None:
        return (
            f"Buffers {who} all conflict with each other and need {count.needed:,} elements, "
            f"but {confined}, which {touches} only {count.available:,}."
        )
    instance = Instance(normalized.problem.subset(found.buffers))
    sizes = [bytes_held(instance, position, count.step) for position in range(len(instance))]
    if count.unit == "slots":
        return (
            f"At step {count.step}, the {count.needed:,} buffers {who} are alive together and each need "
            f"{min(sizes):,} unbroken bytes or more, but {confined}, "
            f"which {has} room for {count.available:,}."
        )
    total = f"{count.needed:,} bytes"
    if len(instance) <= MAX_LISTED:
        padding = f" + {count.needed - sum(sizes):,}" if count.alignment > 1 else ""
        total = f"{' + '.join(f'{size:,}' for size in sizes)}{padding} = {total}"
    if count.alignment > 1:
        total += f" with the padding that aligns them to {count.alignment:,}"
    if all(map(normalized.is_pinned, found.buffers)):
        room = f"they are pinned within {memory}, which {has}"
    else:
        room = (
            f"{confined}, which {has}"
            if problem.tile or len(normalized.problem.ranges) > 1
            else "the memory has"
        )
    available, excess = plural(count.available, "byte"), count.needed - count.available
    together = f"At step {count.step}, buffers {who} are alive together"
    if shortfall in (None, excess):
        return f"{together} and need {total}, but {room} {available}: {excess:,} too few."
    return f"{together} and by themselves need {total}, but {room} only {available}."


def _memory(problem: Problem, count: Count) -> str:
    if count.memories is None:
        return listing([f"[{start}, {end})" for start, end in count.memory])
    whole = {(memory.name, (0, memory.capacity)) for memory in problem.memories}
    return listing(
        [
            name if (name, (start, end)) in whole else f"[{start}, {end}) of {name}"
            for name, (start, end) in zip(count.memories, count.memory, strict=True)
            if start < end
        ]
        or ["no memory at all"]
    )


def _why_nowhere(normalized: Normalized, index: int) -> str:
    [root] = normalized.roots([index])
    buffer, pins = normalized.problem.buffers[index], normalized.source.pins(root)
    subject = f"Buffer {names(normalized.source, [root])}"
    if pins or buffer.within == ():
        pin = min(pins, default=0)
        misaligned = pin % buffer.alignment != buffer.phase
        if buffer.within == () or pin < 0 or (misaligned and len(normalized.source.family(root)) > 1):
            return f"{subject} fits nowhere: no address suits all their pins, alignments and memories."
        pinned = f"{subject} is pinned at {pin}"
        if misaligned:
            return f"{pinned}, which is not a multiple of its alignment, {buffer.alignment}."
        reserved = (
            " or in reserved memory" if any(each.reserved for each in normalized.source.memories) else ""
        )
        return f"{pinned} and so ends at {pin + buffer.size}, past the capacity{reserved}."
    longest = max((end - start for start, end, _ in stretches(normalized.problem, buffer)), default=0)
    needs = plural(buffer.size, "byte")
    if buffer.region1_size is not None:
        needs += f" ({buffer.region1_size:,} in region 1) from the start of an element"
    elif buffer.size <= longest:
        past = f"{buffer.phase:,} past " if buffer.phase else ""
        needs += f" from {past}a multiple of {buffer.alignment:,}"
    return f"{subject} fits nowhere: it needs {needs}, and the longest stretch open to it has {longest:,}."
