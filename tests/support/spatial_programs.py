"""Spatial programs as JSON: written out, random, or from the reference data."""

import json

from tilewright.formats.text import read_json

BINARY32 = "fp32-rne; cmp=lt; select=raw-word"
SOURCES = {"set": 0, "recv": 0, "send": 1, "copy": 1, "add": 2, "sub": 2, "mul": 2, "select": 3}
FLOAT_SOURCES = SOURCES | {"div": 2, "cmp": 2}
# Zeros, ones, subnormals, the extremes, infinities and NaNs of both kinds.
EDGE_WORDS = [0, 1 << 31, 0x3F800000, 0xBF800000, 1, 7, 0x807FFFFF, 0x00800000, 0x7F7FFFFF]
EDGE_WORDS += [0x7F800000, 0xFF800000, 0x7FC00000, 0xFFC12345, 0x7F800001]


def program(regions, *body, arithmetic=BINARY32):
    return {
        "format": "sutro-serial-spatial-affine-v4/1",
        "model_spec_commit": "01a0bd5e0d2564825b0f53dd766f763c82dbc7c0",
        "arithmetic": arithmetic,
        "placement": "nearest-tile-nearest-legal-cell; reserve-bottom-stage",
        "regions": [{"name": name, "words": words} for name, words in regions.items()],
        "body": list(body),
        "metadata": {},
    }


def word(region, offset=0, **coefficients):
    return {"region": region, "offset": offset, "coefficients": coefficients}


def loop(variable, count, *body, start=0):
    return {"loop": variable, "start": start, "count": count, "body": list(body)}


def put(destination, literal=0):
    return {"op": "set", "dst": destination, "imm": literal}


def op(name, destination, *sources):
    return {"op": name, "dst": destination, "src": list(sources)}


def send(source):
    return {"op": "send", "src": [source]}


def clear(region, words):
    return loop("clear", words, put(word(region, clear=1)))


def reference(shared, name):
    return read_json(shared / "spatial/reference" / name)


def reference_path(shared, name):
    [path] = (shared / "spatial/reference/programs").glob(f"{name}.program.json*")
    return path


def copy_of(document):
    return json.loads(json.dumps(document))


def random_word(random):
    if random.random() < 0.3:
        return random.choice(EDGE_WORDS)
    return random.getrandbits(1) << 31 | random.randint(120, 134) << 23 | random.getrandbits(23)


def random_operand(random, regions, loops):
    """An operand that stays within its region, with strides of every sign and size."""
    region = random.choice(list(regions))
    room = regions[region] - 1
    coefficients, lowest = {}, 0
    for enclosing in random.sample(loops, random.randint(0, len(loops))):
        steps = max(enclosing["count"] - 1, 0)
        most = room // steps if steps else 10**20
        size = min(most, random.choice([0, 1, 1, 1, 2, 3, random.randint(0, 300), random.randint(0, most)]))
        stride = coefficients[enclosing["loop"]] = random.choice([size, size, -size])
        room -= size * steps
        lowest += min(stride * enclosing["start"], stride * (enclosing["start"] + steps))
    return word(region, random.choice([0, room, random.randint(0, room)]) - lowest, **coefficients)


def random_body(random, regions, ops, *, budget=300, longest=12, loops=()):
    """Nodes that execute a few times `budget` instructions at most. `ops` may list an opcode many times."""
    body = []
    for _ in range(random.randint(1, 4)):
        if len(loops) < 4 and budget > 2 and random.random() < 0.55:
            count = min(budget, random.choice([0, 1, 2, 3, *(random.randint(2, longest) for _ in range(4))]))
            node = loop("ijkl"[len(loops)], count, start=random.choice([0, 0, 3, -7]))
            share = budget // max(count, 1)
            node["body"] = random_body(
                random, regions, ops, budget=share, longest=longest, loops=(*loops, node)
            )
            body.append(node)
            continue
        name = random.choice(list(ops))
        destination, *sources = (
            random_operand(random, regions, loops) for _ in range(1 + FLOAT_SOURCES[name])
        )
        if name == "set":
            body.append(put(destination, random_word(random)))
        else:
            body.append(send(sources[0]) if name == "send" else op(name, destination, *sources))
        if name == "cmp" and random.random() < 0.8:
            body[-1]["predicate"] = random.choice(["lt", "le", "gt", "ge", "eq", "ne"])
    return body
