"""Many-core programs as JSON: written out, random, or translated from serial ones."""

from itertools import accumulate, pairwise

from support import spatial_oracle
from support.parallel_oracle import members, rounds
from support.spatial_programs import SOURCES, loop, op, program, put, random_operand, send, word


def grid(i, j, nx=1, ny=1, si=1, sj=1):
    return {"origin": [i, j], "shape": [nx, ny], "step": [si, sj]}


def region(name, words, tiles, block=1):
    return {"name": name, "words": words, "tiles": tiles, "block": block}


def task(cores, *body):
    return {"cores": cores, "vars": ["p", "r"], "body": list(body)}


def phase(*tasks):
    return {"phase": list(tasks)}


def parallel_program(regions, *body, tape=(0, 0), contention="stall", arithmetic="i32-wrap"):
    return program({}, *body, arithmetic=arithmetic) | {
        "format": "tilewright-parallel-spatial-affine-v4/1",
        "placement": "block-cyclic",
        "contention": contention,
        "tape": dict(zip(("input", "output"), tape, strict=True)),
        "regions": regions,
    }


def fill(entry, cores=None):
    """A phase in which one core sets a whole region."""
    cores = cores or grid(*entry["tiles"]["origin"])
    return phase(task(cores, loop("w", entry["words"], put(word(entry["name"], w=1), 3))))


class _Dice:
    """Grids in one small part of the chip, so that routes meet; now and then across all of it."""

    def __init__(self, random):
        self.random = random
        self.wide = random.random() < 0.08
        self.left, self.bottom = random.choice([0, 60, 124, 190, 243]), random.choice([0, 0, 61, 119])

    def grid(self):
        random = self.random
        if self.wide:
            return grid(random.randint(0, 3), random.randint(0, 2), 2, random.randint(1, 2), 246, 122)
        nx, ny, si, sj = (random.randint(1, most) for most in (3, 2, 2, 2))
        return grid(self.left + random.randint(0, 2), self.bottom + random.randint(0, 3), nx, ny, si, sj)

    def disjoint_grids(self):
        taken, grids = set(), []
        for cores in (self.grid() for _ in range(self.random.randint(1, 4))):
            if taken.isdisjoint(tiles := {tile for tile, _ in members(cores)}):
                taken |= tiles
                grids.append(cores)
        return grids

    def loops(self, names, around, inner):
        """Up to so many loops around what `inner` makes of all the loops."""
        random = self.random
        if not names or random.random() < 0.35:
            return inner(around)
        node = loop(names[0], random.choice([0, 1, 2, 2, 3, 3, 4, 7]), start=random.choice([0, 0, 2, -3]))
        for _ in range(random.choice([1, 1, 2])):
            node["body"] += self.loops(names[1:], [*around, node], inner)
        return [node]


def _task_loops(cores):
    return [loop("p", cores["shape"][0]), loop("r", cores["shape"][1])]


def random_legal_program(random):
    """Cores read shared regions, and write words of their own, which may lie on any tile."""
    dice = _Dice(random)
    regions = [
        region(name, random.randint(1, 40), dice.grid(), random.choice([1, 1, 2, 5, 16, 10**30]))
        for name in "ab"
    ]
    shared = {entry["name"]: entry["words"] for entry in regions}

    def one_task(cores, around):
        nx, ny = cores["shape"]
        at_home = random.random() < 0.6
        own = region(
            f"own{len(regions)}",
            4 * nx * ny,
            *((cores, 4) if at_home else (dice.grid(), random.randint(1, 5))),
        )
        regions.append(own)

        def instruction(loops):
            def private():
                operand = random_operand(random, {own["name"]: 4}, loops)
                return word(own["name"], operand["offset"], p=4, r=4 * nx, **operand["coefficients"])

            def source():
                return (
                    private()
                    if random.random() < 0.5
                    else random_operand(random, shared, loops + _task_loops(cores))
                )

            name = random.choice(["set", "copy", "add", "mul", "select"])
            return [
                put(private(), 5)
                if name == "set"
                else op(name, private(), *(source() for _ in range(SOURCES[name])))
            ]

        return task(
            cores, *(node for _ in range(2) for node in dice.loops("ij"[dice.wide :], around, instruction))
        )

    def one_phase(around):
        return [phase(*(one_task(cores, around) for cores in dice.disjoint_grids()))]

    body = dice.loops("tu"[dice.wide :], [], one_phase)
    tape = (0, 0)
    if random.random() < 0.3:
        # The ports work while others cross their columns.
        row, words = random.choice([1, 2, 4]), random.randint(1, 3)
        regions.append(region("image", 250 * words, grid(0, row, 250)))
        cell = word("image", p=1, w=250)
        ports = task(
            grid(0, row, 250), loop("w", words, op("recv", cell), op("mul", cell, cell, cell), send(cell))
        )
        others = [cores for cores in dice.disjoint_grids() if all(j != row for (_, j), _ in members(cores))]
        body.append(phase(ports, *(one_task(cores, []) for cores in others)))
        tape = (250 * words, 250 * words)
    document = parallel_program(
        regions, *(fill(entry) for entry in regions if entry["name"] != "image"), *body, tape=tape
    )
    too_long = sum(len(each) for cores in rounds(body) for each in cores.values()) > (
        3000 if tape[0] else 1500
    )
    return random_legal_program(random) if too_long else document


def random_careless_program(random):
    """Any core may touch any word, so races and early reads are common."""
    dice = _Dice(random)
    regions = [
        region(name, random.choice([6, 40, 300]), dice.grid(), random.choice([1, 3, 8])) for name in "ab"
    ]
    sizes = {entry["name"]: entry["words"] for entry in regions}

    def one_task(cores, around):
        def instruction(loops):
            source, destination = (
                random_operand(random, sizes, loops + _task_loops(cores)) for _ in range(2)
            )
            return [op("copy", destination, source)]

        return task(cores, *dice.loops("i", around, instruction))

    def one_phase(around):
        grids = [
            cores if random.random() < 0.2 else grid(*cores["origin"]) for cores in dice.disjoint_grids()
        ]
        return [phase(*(one_task(cores, around) for cores in grids))]

    filled = [fill(entry) for entry in regions if random.random() < 0.85]
    return parallel_program(regions, *filled, *dice.loops("tu", [], one_phase))


def translate(serial):
    """A serial program as phases of one core each, with its stages and its placement made explicit.

    Instructions are written out one by one, since a serial region may span tiles.
    """
    ends = list(accumulate((entry["words"] for entry in serial["regions"]), initial=1))
    first = {entry["name"]: start for entry, start in zip(serial["regions"], ends, strict=False)}
    edges = [address for address in spatial_oracle.FIRST_ADDRESSES if address < ends[-1]] + [ends[-1]]
    regions = [region("stage", 250, grid(0, 0, 250))]
    for start, end in pairwise(edges):
        (_, row, column), _ = spatial_oracle.locate(start)
        regions.append(region(f"from{start}", end - start, grid(column, row)))

    def cell(name, index):
        start = max(edge for edge in edges if edge <= first[name] + index)
        return word(f"from{start}", first[name] + index - start)

    core, body, moved = grid(125, 0), [], {"recv": 0, "send": 0}
    for _, node, sources, destination in spatial_oracle.expand(serial["body"]):
        sources = [cell(*source) for source in sources]
        if node["op"] not in moved:
            operands = {"dst": cell(*destination)} | ({"src": sources} if sources else {})
            body.append(phase(task(core, node | operands)))
            continue
        stage = word("stage", port := moved[node["op"]] % 250)
        moved[node["op"]] += 1
        if node["op"] == "recv":
            steps = [(grid(port, 0), op("recv", stage)), (core, op("copy", cell(*destination), stage))]
        else:
            steps = [(core, op("copy", stage, *sources)), (grid(port, 0), send(stage))]
        body += [phase(task(*step)) for step in steps]
    return parallel_program(
        regions, *body, tape=moved.values(), contention="reject", arithmetic=serial["arithmetic"]
    )
