"""The placement rules on sets of bytes, straight from the raw input, and a search that tries everything."""

import math
from itertools import combinations

from support.buffers import FOREVER

STEPS = range(10)


class CsvRules:
    def __init__(self, rows, capacity):
        self.rows, self.top, self.count = rows, capacity, len(rows)

    def end(self, index, address):
        return address + self.rows[index]["size"]

    def allowed(self, index, address):
        row = self.rows[index]
        aligned = address % row.get("alignment", 1) == 0
        return aligned and row.get("offset", address) == address and 0 <= address <= self.top - row["size"]

    def claims(self, index, address):
        row = self.rows[index]
        held = {step: range(row["size"]) for step in range(row["lower"], row["upper"])}
        for gap in row.get("gaps", "").split():
            steps, _, window = gap.partition("@")
            for step in range(*map(int, steps.split("-"))):
                held[step] = range(*map(int, window.split(":"))) if window else ()
        return {(step, address + byte) for step, own in held.items() for byte in own}


class DumpRules:
    def __init__(self, dump, top=None):
        self.dump, self.requests, self.count = dump, dump["requests"], len(dump["requests"])
        self.top = dump["ranges"][-1][1] if top is None else top
        self.ranges = [*dump["ranges"][:-1], (dump["ranges"][-1][0], self.top)]

    def _region(self, address):
        return int(address >= self.dump["region_boundary"])

    def _element(self, address):
        return self.dump[f"region{self._region(address)}_element_bytes"]

    def end(self, index, address):
        request = self.requests[index]
        if request["region1_stride"] is not None and self._region(address):
            return address + request["region1_stride"] * len(request["assignments"])
        return address + request["bytes"]

    def allowed(self, index, address):
        request, dump, end = self.requests[index], self.dump, self.end(index, address)
        lasting = request["lifetime"]["first"] == 0 or request["lifetime"]["last"] == FOREVER
        lowest = dump["region_boundary"] + dump["interleaved_offset"]
        return (
            address % (request["alignment"] or 1) == 0
            and (request["region1_stride"] is None or address % self._element(address) == 0)
            and any(low <= address and end <= high for low, high in self.ranges)
            and len({self._region(byte) for byte in range(address, end)}) <= 1
            and (request["class"] == "Ipu21Standard" or address >= lowest)
            and not (lasting and set(range(address, end)) & set(range(*dump["host_scratch_range"])))
        )

    def claims(self, index, address):
        life, span = self.requests[index]["lifetime"], range(address, self.end(index, address))
        claims = {(step, byte) for step in STEPS if life["first"] <= step <= life["last"] for byte in span}
        element = self._element(address)
        rounded = {byte // element * element + offset for byte in span for offset in range(element)}
        for other in range(self.count):
            if other != index and (self._lists(index, other) or self._lists(other, index)):
                claims |= {(frozenset((index, other)), byte) for byte in rounded}
        return claims

    def _lists(self, one, other):
        return any(root in self.requests[one]["conflicts"] for root, _ in self.requests[other]["assignments"])


def is_valid(rules, addresses):
    claims = [rules.claims(index, address) for index, address in enumerate(addresses)]
    alone = all(rules.allowed(index, address) for index, address in enumerate(addresses))
    return alone and all(one.isdisjoint(other) for one, other in combinations(claims, 2))


def fits(rules, indices=None):
    def extend(choices):
        if not choices:
            return True
        fewest, *rest = sorted(choices, key=len)
        return any(extend([[c for c in each if c.isdisjoint(taken)] for each in rest]) for taken in fewest)

    everywhere = range(rules.top + 1)
    return extend(
        [
            list({frozenset(rules.claims(index, at)) for at in everywhere if rules.allowed(index, at)})
            for index in (range(rules.count) if indices is None else indices)
        ]
    )


class FamilyRules:
    """Rows with aliases in named memories. A host stands before its aliases, and ids are row numbers."""

    def __init__(self, rows, memories):
        self.rows, self.memories = rows, {memory["name"]: memory for memory in memories}
        self.places = []
        for index, row in enumerate(rows):
            root, offset = self.places[row["alias_of"]] if "alias_of" in row else (index, 0)
            self.places.append((root, offset + row.get("alias_offset", 0)))
        self.roots = {root for root, _ in self.places}
        self.pinned = {root for (root, _), row in zip(self.places, rows, strict=True) if "offset" in row}
        self.options = {root: list(self._options(root)) for root in self.roots}

    def weight(self, index):
        return self.rows[index].get("accesses", self.rows[index]["size"])

    def _members(self, root):
        return [(index, offset) for index, (own, offset) in enumerate(self.places) if own == root]

    def _allowed(self, index, address, name):
        memory, row = self.memories[name], self.rows[index]
        return (
            CsvRules(self.rows, memory["capacity"]).allowed(index, address)
            and name in (row.get("memory", "").split() or self.memories)
            and all(address >= end or address + row["size"] <= start for start, end in memory["reserved"])
        )

    def _claims(self, root, address, name):
        claims = CsvRules(self.rows, 0).claims
        return {
            (name, *held) for index, offset in self._members(root) for held in claims(index, address + offset)
        }

    def _options(self, root):
        members = self._members(root)
        for name, memory in self.memories.items():
            for address in range(memory["capacity"] + 1):
                if all(self._allowed(index, address + offset, name) for index, offset in members):
                    cost = memory["cost"] * sum(self.weight(index) for index, _ in members)
                    yield cost, self._claims(root, address, name)

    def load(self, step):
        return sum(held[1] == step for root in self.roots for held in self._claims(root, 0, None))

    def is_valid(self, addresses, names):
        """A family whose addresses are all None is left out."""
        claims = []
        for root in self.roots:
            members = self._members(root)
            if any(addresses[index] is not None for index, _ in members):
                for index, offset in members:
                    place = (addresses[root] + offset, names[root])
                    if (addresses[index], names[index]) != place or not self._allowed(index, *place):
                        return False
                claims.append(self._claims(root, addresses[root], names[root]))
        return all(one.isdisjoint(other) for one, other in combinations(claims, 2))

    def least_cost(self, roots):
        return _cheapest([self.options[root] for root in roots])

    def fits(self, roots):
        return _cheapest([[(0, claims) for _, claims in self.options[root]] for root in roots]) == 0

    def least_spill(self):
        return _cheapest(
            [
                [(0, claims) for _, claims in self.options[root]]
                + [(sum(self.weight(index) for index, _ in self._members(root)), set())]
                * (root not in self.pinned)
                for root in self.roots
            ]
        )


def _cheapest(choices, limit=math.inf):
    """The least cost under `limit` of one (cost, claims) from each list with no claim shared, or `limit`."""
    if not all(choices) or sum(min(cost for cost, _ in each) for each in choices) >= limit:
        return limit
    if not choices:
        return 0
    fewest, *rest = sorted(choices, key=len)
    for cost, taken in fewest:
        limit = cost + _cheapest([[c for c in each if c[1].isdisjoint(taken)] for each in rest], limit - cost)
    return limit
