"""The placement rules on sets of bytes, straight from the raw input, and a search that tries everything."""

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
