"""Many-core programs done the plain way: every loop expanded and every cycle stepped, on their JSON."""

from collections import Counter, defaultdict, deque
from itertools import pairwise

from support.spatial_oracle import CELLS, expand, result_of


def members(grid):
    (i, j), (nx, ny), (si, sj) = grid["origin"], grid["shape"], grid["step"]
    return [((i + p * si, j + r * sj), (p, r)) for r in range(ny) for p in range(nx)]


def homes(document):
    """The tile and the price of every word."""
    used, found = Counter(), {}
    for region in document["regions"]:
        tiles = members(region["tiles"])
        for word in range(region["words"]):
            tile, _ = tiles[word // region["block"] % len(tiles)]
            found[region["name"], word] = tile, 2 * CELLS[used[tile]][0]
            used[tile] += 1
    return found


def rounds(body, variables=None):
    """For each executed phase, each core's instructions as `expand` gives them."""
    variables = variables or {}
    for node in body:
        if "loop" in node:
            for value in range(node["start"], node["start"] + node["count"]):
                yield from rounds(node["body"], variables | {node["loop"]: value})
        else:
            yield {
                core: list(expand(task["body"], variables | dict(zip(task["vars"], place, strict=True))))
                for task in node["phase"]
                for core, place in members(task["cores"])
            }


def faults(document):
    """Which of "race" and "early read" the program has."""
    found, earlier = set(), set()
    for cores in rounds(document["body"]):
        writers, touchers = defaultdict(set), defaultdict(set)
        for core, instructions in cores.items():
            for _, _, sources, destination in instructions:
                if any(word not in earlier and core not in writers[word] for word in sources):
                    found.add("early read")
                writers[destination].add(core)
                for word in (*sources, destination):
                    touchers[word].add(core)
        written = {word for word in writers if word and writers[word]}
        found |= {"race" for word in written if len(touchers[word]) > 1}
        earlier |= written
    return found


def _path(start, end):
    def between(a, b):
        return range(a, b + 1) if a <= b else range(a, b - 1, -1)

    return [(i, start[1]) for i in between(start[0], end[0])] + [
        (end[0], j) for j in between(start[1], end[1])
    ][1:]


def _access(kind, core, owner):
    """Its energy less the cell's, its cycles, and its slots with their cycles from its start."""
    if kind in ("recv", "send"):
        j, down = core[1], _path(core, (core[0], -1))
        if kind == "recv":
            slots = [*enumerate(pairwise(down[::-1])), (j + 1, ("memory", core))]
        else:
            slots = [*enumerate(pairwise(down), 1), (0, ("memory", core))]
        return 128 * j + 64, j + 2, slots
    path = _path(core, owner)
    links = len(path) - 1
    if not links:
        return 0, 1, [(0, ("memory", core))]
    out = list(enumerate(pairwise(path)))
    if kind == "read":
        back = enumerate(pairwise(path[::-1]), links + 1)
        return 256 * links, 2 * links + 1, [*out, (links, ("memory", owner)), *back]
    waiting = [(links, ("pending", owner)), (links + 1, ("pending", owner)), (links + 1, ("memory", owner))]
    return 256 * links, links + 2, [*out, *enumerate(pairwise(path), 1), *waiting]


def simulate(document):
    """Energy, cycles, each core's busy and stalled cycles, and the words on each link."""
    home, energy, cycles = homes(document), 0, 0
    busy, stalled, links = Counter(), Counter(), Counter()
    for cores in rounds(document["body"]):
        queues = {core: deque() for core in sorted(cores, key=lambda core: core[::-1])}
        for core, instructions in cores.items():
            for _, node, sources, destination in instructions:
                tape = node["op"] in ("recv", "send") and node["op"]
                queues[core] += [(tape or "read", word) for word in sources]
                queues[core] += [(tape or "write", destination)] if destination else []
        booked, free_at, now = set(), Counter(), 0
        while queues := {core: queue for core, queue in queues.items() if queue}:
            for core, queue in queues.items():
                if free_at[core] > now:
                    continue
                kind, word = queue[0]
                travel, duration, slots = _access(kind, core, home[word][0])
                if booked.isdisjoint(wanted := {(now + delay, slot) for delay, slot in slots}):
                    booked |= wanted
                    queue.popleft()
                    energy, free_at[core] = energy + travel + home[word][1], now + duration
                    busy[core] += duration
                    links.update(slot for _, slot in slots if isinstance(slot[0], tuple))
                else:
                    stalled[core] += 1
            now += 1
        cycles += max(free_at.values(), default=0)
    return energy, cycles, busy, stalled, links


def interpret(document, tape):
    """The words sent. The cores of a phase run in the opposite order to the product's."""
    memory, output = {}, {}
    next_word = {op: list(range(250)) for op in ("recv", "send")}
    for cores in rounds(document["body"]):
        for (column, _), instructions in reversed(cores.items()):
            for _, node, sources, destination in instructions:
                words, op = [memory[source] for source in sources], node["op"]
                if op in next_word:
                    position = next_word[op][column]
                    next_word[op][column] += 250
                if op == "send":
                    output[position] = words[0]
                elif op in ("recv", "set", "copy"):
                    memory[destination] = int(tape[position]) if op == "recv" else node.get("imm", *words)
                else:
                    memory[destination] = result_of(node, words, document["arithmetic"] != "i32-wrap")
    return [output[position] for position in range(len(output))]
