"""The styles that the search tries for a region."""

from collections.abc import Iterator

from tilewright.allocator.strips.region import Region, Style
from tilewright.allocator.strips.rows import CONVOLUTIONS


def usual_styles(region: Region) -> list[Style]:
    padded, trimmed, kept = _choices(region)
    kinds = {each.operator.number: each.operator.kind for each in region.readers}
    # A depthwise convolution does so little work that a few wrong rows cost less than a PAD.
    dense = frozenset(number for number in padded if kinds[number] == "CONV_2D")
    narrow = frozenset(number for number in kept if _is_narrow(region, number))
    styles = [
        Style(),
        Style(dense, trimmed),
        Style(padded, trimmed),
        Style(dense, trimmed, narrow),
        Style(dense, trimmed, kept),
        Style(padded, trimmed, kept),
    ]
    return list(dict.fromkeys(styles))


def neighbours(region: Region, style: Style) -> Iterator[Style]:
    """The styles that differ from this one in one choice for one operator."""
    for name, numbers in _choices(region)._asdict().items():
        for number in sorted(numbers):
            yield style._replace(**{name: getattr(style, name) ^ {number}})


def _choices(region: Region) -> Style:
    """For each choice, the operators for which it can make a difference."""
    padded, trimmed, kept = set(), set(), set()
    overlapping: set[int | None] = set()
    for each in reversed(region.readers):
        operator, window = each.operator, each.window
        inputs = {operator.inputs[at] for at in each.axes}
        if operator.kind in CONVOLUTIONS and window.is_same and window.size > 1:
            padded.add(operator.number)
        if inputs.isdisjoint(region.inputs):
            trimmed.add(operator.number)
        if operator.outputs[0] in overlapping:
            kept.add(operator.number)
        if operator.outputs[0] in overlapping or window.size > window.stride:
            overlapping |= inputs
    return Style(frozenset(padded), frozenset(trimmed), frozenset(kept))


def _is_narrow(region: Region, number: int) -> bool:
    """Whether an operator's output is cheap to keep, being at most half of one that soon follows."""
    readers = region.readers[number - region.first :][:3]
    sizes = [region.file.tensors[each.operator.outputs[0]].elements for each in readers]
    return 2 * sizes[0] <= max(sizes)
