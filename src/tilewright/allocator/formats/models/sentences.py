"""What a plan does to TFLite Micro's arena, in words."""

from collections.abc import Iterator

from tilewright.allocator.result import ArenaPlan, Measurement
from tilewright.allocator.sentences import plural


def describe_arena(plan: ArenaPlan) -> Iterator[str]:
    if not plan.written:
        yield f"The model is unchanged. {plan.reason}"
        return
    saved = plan.head_before - plan.head_after
    yield (
        f"With the plan, the head of the arena goes from {plan.head_before:,} to {plan.head_after:,} bytes, "
        f"which saves {saved / plan.head_before:.0%}."
    )
    yield (
        "That counts the reference kernels' scratch, and any that is stated. A target's own kernels may ask "
        f"for more. If one needs over {saved:,} bytes, it could undo the gain: state it with scratch."
    )


def describe_measurement(measured: Measurement | str) -> str:
    if isinstance(measured, str):
        return f"The real arena was not measured in TFLite Micro: {measured}."
    opening = "Measured in TFLite Micro with this machine's reference kernels, the whole arena"
    before = f"{measured.total_before:,} bytes (head {measured.head_before:,})"
    if measured.total_before == measured.total_after:
        return f"{opening} stays at {before}."
    outputs = (
        f"The outputs of {plural(measured.invocations, 'invocation')} are the same."
        if measured.invocations
        else "The model does not run on noise, so its outputs were not compared."
    )
    return (
        f"{opening} goes from {before} to {measured.total_after:,} (head {measured.head_after:,}). {outputs}"
    )
