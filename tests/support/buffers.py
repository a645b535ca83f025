"""Seeded families of allocation problems. The planted ones are feasible by construction."""

import random

from tilewright.allocator.api import check_file
from tilewright.allocator.formats.sources import read_buffers

ELEMENT = 32768
BOUNDARY = 524288
FOREVER = 4294967295


def as_rows(boxes):
    """CSV rows for (lower, upper, size) triples."""
    return [
        {"id": number, "lower": lower, "upper": upper, "size": size}
        for number, (lower, upper, size) in enumerate(boxes)
    ]


def request(root, size, first, last, *, interleaved=False, alignment=1, conflicts=(), stride=None, members=1):
    return {
        "class": "Ipu21Interleaved" if interleaved else "Ipu21Standard",
        "region1_stride": stride,
        "lifetime": {"first": first, "last": last, "seen": True},
        "bytes": size,
        "alignment": alignment,
        "assignments": [[root + 1000 * member, member] for member in range(members)],
        "conflicts": list(conflicts),
    }


def planted_rows(seed, count=200, capacity=1024, holes=0.03):
    """Fill time and memory from the bottom with boxes of random shape, then leave a few out."""
    rng = random.Random(seed)
    steps = count // 2
    skyline = [0] * steps
    boxes = []
    while (floor := min(skyline)) < capacity:
        lower = upper = skyline.index(floor)
        while upper < steps and skyline[upper] == floor:
            upper += 1
        length = min(upper - lower, 1 + int(rng.expovariate(6 / steps)))
        lower = rng.choice([lower, upper - length])
        size = 1 + int(rng.expovariate(count / capacity / 8))
        # Coming level with a neighbour lets a later box lie across both.
        walls = [
            height - floor for height in skyline[max(lower - 1, 0) : lower + length + 1] if height > floor
        ]
        size = min([size, capacity - floor, *(wall for wall in walls if wall < 3 * size)])
        skyline[lower : lower + length] = [floor + size] * length
        if rng.random() >= holes:
            boxes.append((lower, lower + length, size))
    rng.shuffle(boxes)
    return as_rows(boxes)


def cut_rows(seed, count, steps=200, capacity=4096):
    """A rectangle cut up again and again, straight or as a pinwheel."""
    rng, boxes = random.Random(seed), [(0, steps, 0, capacity)]
    while len(boxes) < count:
        [box] = rng.choices(boxes, [(upper - lower) * (end - start) for lower, upper, start, end in boxes])
        lower, upper, start, end = box
        if min(upper - lower, end - start) < 3:
            continue
        boxes.remove(box)
        early, late = sorted(rng.sample(range(lower + 1, upper), 2))
        low, high = sorted(rng.sample(range(start + 1, end), 2))
        if rng.random() < 0.6:
            boxes += [(lower, late, start, low), (late, upper, start, high), (early, late, low, high)]
            boxes += [(early, upper, high, end), (lower, early, low, end)]
        elif rng.random() < 0.5:
            boxes += [(lower, early, start, end), (early, upper, start, end)]
        else:
            boxes += [(lower, upper, start, low), (lower, upper, low, end)]
    rng.shuffle(boxes)
    return as_rows((lower, upper, end - start) for lower, upper, start, end in boxes)


def lanes_dump(seed, elements=8):
    """Elements cut into lanes, each lane filled over time, with conflicts only between elements."""
    rng = random.Random(seed)
    boxes = []
    for element in range(elements):
        lanes = rng.choice([1, 2, 4])
        for _ in range(lanes):
            first = 1
            while first <= 48:
                last = min(first + rng.randint(3, 14), 48)
                boxes.append((element, first, last, int(ELEMENT / lanes * rng.uniform(0.75, 1)) // 32 * 32))
                first = last + 1
    rng.shuffle(boxes)
    requests = []
    for root, (element, first, last, size) in enumerate(boxes):
        others = [
            n
            for n, box in enumerate(boxes[:root])
            if box[0] != element and box[1] <= last and first <= box[2]
        ]
        conflicts = [other for other in others if rng.random() < 0.012]
        kind = {"interleaved": rng.random() < 0.5, "alignment": rng.choice([8, 32, 64])}
        requests.append(request(root, size, first, last, conflicts=conflicts, **kind))
    return {"ranges": [[BOUNDARY, BOUNDARY + elements * ELEMENT]], "requests": requests}


def scattered_rows(seed, count, long_lived=0.0):
    """Random lifetimes and sizes. A share of the buffers lives for much of the whole time."""
    rng = random.Random(seed)
    boxes = []
    for _ in range(count):
        length = rng.randint(1, count if rng.random() < long_lived else 40)
        lower = rng.randint(0, count - min(length, count))
        boxes.append((lower, lower + length, int(2 ** rng.uniform(4, 20))))
    return as_rows(boxes)


def tiny_rows(rng):
    """A few buffers that use every column, and a capacity near what they need."""
    rows = []
    features = {name for name in ("alignment", "gaps", "windows", "pins", "empty") if rng.random() < 0.35}
    scale = rng.choice([1, 1, 2])
    for _ in range(rng.randint(1, 7)):
        lower = rng.randint(0, 5)
        upper = lower + rng.randint("empty" not in features, 4)
        size = rng.randint("empty" not in features, 4) * scale
        row = {"id": "x", "lower": lower, "upper": upper, "size": size}
        if "alignment" in features:
            row["alignment"] = rng.choice([1, 2, 2, 3, 4])
        if features & {"gaps", "windows"} and upper > lower and rng.random() < 0.7:
            start, end = sorted(rng.sample(range(lower, upper + 1), 2))
            low, high = sorted(rng.randint(0, size) for _ in range(2))
            row["gaps"] = f"{start}-{end}" + (f"@{low}:{high}" if "windows" in features else "")
        if "pins" in features and rng.random() < 0.3:
            row["offset"] = rng.randint(0, 6)
        rows.append(row)
    loads = [sum(row["size"] for row in rows if row["lower"] <= step < row["upper"]) for step in range(9)]
    return rows, max(max(loads) + rng.randint(-2, 2), 0)


def tiny_families(rng):
    """`tiny_rows` with aliases, accesses and a choice of memories, and those memories."""
    rows, needed = tiny_rows(rng)
    memories = []
    for name in "abc"[: (count := rng.choice([1, 2, 2, 3]))]:
        capacity = rng.randint(needed // (count + 1), max(needed, 2) + 1)
        reserved = [sorted(rng.sample(range(capacity + 1), 2))] if capacity and rng.random() < 0.25 else []
        memories.append(
            {"name": name, "capacity": capacity, "cost": rng.choice([0, 1, 2.5, 7]), "reserved": reserved}
        )
    for index, row in enumerate(rows):
        row["id"] = index
        hosts = [host for host in range(index) if rows[host]["size"] >= row["size"]]
        if hosts and rng.random() < 0.4:
            row["alias_of"] = rng.choice(hosts)
            row["alias_offset"] = rng.randint(0, rows[row["alias_of"]]["size"] - row["size"])
        if rng.random() < 0.2:
            row["memory"] = " ".join(rng.sample("abc"[:count], rng.randint(1, count)))
        if rng.random() < 0.4:
            row["accesses"] = rng.randint(0, 9)
    return rows, memories


def tiny_dump(rng):
    """A few requests under all eight rules, on a tile of a few dozen bytes."""
    count = rng.randint(1, 6)
    requests = []
    for root in range(count):
        first = rng.randint(0, 4)
        requests.append(
            request(
                root,
                rng.choice([0, 1, 2, 2, 3, 3, 4, 5]),
                first,
                FOREVER if rng.random() < 0.15 else max(first + rng.randint(-1, 3), 0),
                interleaved=rng.random() < 0.25,
                alignment=rng.choice([0, 1, 1, 2, 4]),
                conflicts=[other for other in range(count + 1) if rng.random() < 0.12],
                stride=rng.randint(0, 3) if rng.random() < 0.12 else None,
                members=rng.randint(1, 2),
            )
        )
    edges = sorted(rng.sample(range(12), rng.choice([1, 3, 3])))
    edges.append(rng.randint(13, 22))
    scratch = rng.randint(0, 12)
    return {
        "ranges": [edges[start : start + 2] for start in range(0, len(edges), 2)],
        "region_boundary": rng.choice([8, 8, 8, 12, 7]),
        "region0_element_bytes": rng.choice([2, 2, 4]),
        "region1_element_bytes": rng.choice([4, 4, 2]),
        "interleaved_offset": rng.choice([0, 1, 3]),
        "host_scratch_range": [scratch, scratch + rng.randint(0, 4)],
        "requests": requests,
    }


def check(source, placement=None, capacity=None, memories=None):
    return check_file(read_buffers(source, capacity, memories), placement)
