"""The union of rectangles in time and address, by a sweep over time with a segment tree over addresses."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator

from tilewright.allocator.problem import Span, merged

# Bytes `[start, end)` during steps `[lower, upper)`, as (lower, upper, start, end).
Rectangle = tuple[int, int, int, int]


def union(rectangles: list[Rectangle]) -> list[Rectangle]:
    """Sorted, disjoint rectangles with the same area. Each is a maximal span, for as long as that lasts."""
    cover = _Cover(sorted({edge for rectangle in rectangles for edge in rectangle[2:]}))
    # Starts come before ends at each step, so that a span that is handed over stays one rectangle.
    events = [(lower, False, start, end) for lower, _, start, end in rectangles]
    events += [(upper, True, start, end) for _, upper, start, end in rectangles]
    live: list[Span] = []
    since: dict[Span, int] = {}
    result = []
    for step, ends, start, end in sorted(events):
        if not cover.add(start, end, -1 if ends else 1):
            continue
        first = bisect_left(live, start, key=lambda span: span[1])
        last = bisect_right(live, end, key=lambda span: span[0])
        for span in live[first:last]:
            start, end = min(start, span[0]), max(end, span[1])
            if (lower := since.pop(span)) < step:
                result.append((lower, step, *span))
        live[first:last] = spans = merged(cover.spans(start, end))
        since.update(dict.fromkeys(spans, step))
    return sorted(result)


class _Cover:
    """A node stands for the addresses between two of `edges`. It counts the spans that cover all of those."""

    def __init__(self, edges: list[int]) -> None:
        self._edges = edges
        self._root = (1, 0, len(edges) - 1)
        self._counts, self._bytes = [0] * 4 * len(edges), [0] * 4 * len(edges)

    def add(self, start: int, end: int, count: int) -> bool:
        """Add or remove a span. Returns whether the covered addresses changed."""
        before = self._bytes[1]
        self._add(start, end, count, *self._root)
        return self._bytes[1] != before

    def _add(self, start: int, end: int, count: int, node: int, low: int, high: int) -> None:
        edges, middle = self._edges, (low + high) // 2
        if start <= edges[low] and edges[high] <= end:
            self._counts[node] += count
        else:
            if start < edges[middle]:
                self._add(start, end, count, 2 * node, low, middle)
            if edges[middle] < end:
                self._add(start, end, count, 2 * node + 1, middle, high)
        below = self._bytes[2 * node] + self._bytes[2 * node + 1] if high - low > 1 else 0
        self._bytes[node] = edges[high] - edges[low] if self._counts[node] else below

    def spans(self, start: int, end: int) -> Iterator[Span]:
        """The covered addresses within `[start, end)`. No covered span may cross either end."""
        edges, pending = self._edges, [self._root]
        while pending:
            node, low, high = pending.pop()
            if self._bytes[node] and start < edges[high] and edges[low] < end:
                if self._bytes[node] == edges[high] - edges[low]:
                    yield edges[low], edges[high]
                else:
                    middle = (low + high) // 2
                    pending += [(2 * node, low, middle), (2 * node + 1, middle, high)]
