"""Random programs of the kind that the optimizer has most to do with: loop nests over a few arrays."""

from support.spatial_programs import (
    FLOAT_SOURCES,
    loop,
    op,
    program,
    put,
    random_body,
    random_word,
    send,
    word,
)

ARRAYS = {"a": 90, "b": 90, "c": 90, "t": 3}


def tangled_program(random, budget=120):
    """Anything that the format allows, with every word written first."""
    regions = {name: random.choice([1, 3, 8, 40]) for name in "abcd"}
    ops = [*FLOAT_SOURCES, "copy", "copy", "set", "add"]
    body = [node for _ in range(3) for node in random_body(random, regions, ops, budget=budget, longest=5)]
    return _between_tapes(random, regions, body)


def nested_program(random):
    """Bands with sums, scratch words, windows, transposes and dependences between iterations."""
    body = [_band(random, []) for _ in range(random.randint(1, 2))]
    if random.random() < 0.4:
        rounds = loop("round", random.randint(2, 3))
        rounds["body"] = [_band(random, [rounds]), *body[1:]]
        body = [rounds]
    return _between_tapes(random, ARRAYS, body)


def _between_tapes(random, regions, body):
    def fill(name, words):
        if random.random() < 0.2:
            return [put(word(name, index), random_word(random)) for index in range(words)]
        return [loop("in", words, op("recv", word(name, **{"in": 1})))]

    sent = random.sample(sorted(regions), random.randint(2, len(regions)))
    return program(
        regions,
        *(node for name, words in regions.items() for node in fill(name, words)),
        *body,
        *(loop("out", regions[name], send(word(name, out=1))) for name in sent),
    )


def _band(random, outer):
    loops = [loop(name, random.randint(2, 5), start=random.choice([0, 0, -2])) for name in "ijk"]
    *band, inner = loops[random.randint(0, 1) :]
    scope = [*outer, *band]
    result = _element(random, random.choice("cccb"), band)
    term, total = word("t", 0), word("t", 1)
    left, right = (_element(random, random.choice(names), [*scope, inner]) for names in ("aaac", "b"))
    product = op("mul", term, left, right)
    match random.randrange(4):
        case 0:
            start = random.choice([put(total), op("copy", total, _element(random, "a", scope))])
            inner["body"] = [product, op("add", total, total, term)]
            body = [start, inner, op("sub", result, total, random.choice([result, word("t", 2)]))]
        case 1:
            result = _element(random, "c", [*band, inner])
            inner["body"] = [product, op("add", result, result, term)]
            body = [inner]
        case 2:
            inner["body"] = [product, op("add", result, result, term)]
            body = [put(result), inner]
        case _:
            inner["body"] = [op("copy", term, left), op("sub", result, term, right)]
            body = [inner, *[send(result)] * (random.random() < 0.3)]
    for each in reversed(band):
        each["body"], body = body, [each]
    return body[0]


def _element(random, array, loops):
    coefficients, span, lowest = {}, 1, 0
    for each in random.sample(loops, random.randint(min(1, len(loops)), min(2, len(loops)))):
        stride = random.choice([span, span, span, span + 1, 1, 2]) * random.choice([1, 1, -1])
        coefficients[each["loop"]] = stride
        span += abs(stride) * (each["count"] - 1)
        lowest += min(stride * each["start"], stride * (each["start"] + each["count"] - 1))
    return word(array, random.randint(0, 3) - lowest, **coefficients)
