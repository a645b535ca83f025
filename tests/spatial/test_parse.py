import gzip
import json
from contextlib import suppress
from random import Random

import pytest
from support.spatial_programs import (
    FLOAT_SOURCES,
    clear,
    copy_of,
    loop,
    op,
    program,
    put,
    random_body,
    reference,
    send,
    word,
)

from tilewright import schemas
from tilewright.errors import TilewrightError
from tilewright.spatial.api import load_program, program_bytes, score
from tilewright.spatial.program import parse

OFFENDING_NODES = {
    "wrong-format": "format",
    "wrong-placement": "placement",
    "float-offset": "body[0].dst.offset",
    "boolean-literal": "body[0].imm",
    "no-regions": "regions",
    "duplicate-region": "regions[1].name",
    "empty-region": "regions[0].words",
    "over-capacity": "regions",
    "shadowed-variable": "body[0].body[0].loop",
    "negative-count": "body[0].count",
    "unsupported-opcode": "body[1].op",
    "source-count": "body[1].src",
    "literal-too-large": "body[0].imm",
    "negative-literal": "body[0].imm",
    "unknown-predicate": "body[1].predicate",
    "predicate-on-add": "body[1]",
    "recv-without-src": "body[0]",
    "unknown-region": "body[0].dst.region",
    "unbound-variable": "body[0].dst.coefficients",
    "unbound-variable-in-dead-loop": "body[0].body[0].dst.coefficients",
    "runs-into-next-region": "body[0].body[0].dst",
    "below-region": "body[0].body[0].dst",
    "too-many-instructions": "body[0]",
    "read-before-write": "body[0].src[0]",
    "uninitialized-in-second-iteration": "body[1].body[0].src[0]",
    "written-only-in-dead-loop": "body[1].src[0]",
}
ODD_VALUES = [
    None,
    True,
    0,
    -1,
    1.0,
    2**32,
    2**62,
    -(10**40),
    "",
    "x",
    "loop",
    [],
    [[]],
    {},
    {"op": 1},
    float("nan"),
]


def test_invalid_reference_programs_are_refused_by_file_and_node(shared, tmp_path):
    cases = reference(shared, "invalid-programs.json")
    accepted = score(cases.pop("valid-but-over-proof-budget")["program"])
    assert (accepted.energy_fj, accepted.cycles) == (47_763_388, 720_400)
    assert cases.keys() == OFFENDING_NODES.keys()
    for name, case in cases.items():
        path = tmp_path / f"{name}.json"
        path.write_text(json.dumps(case["program"]))
        with pytest.raises(TilewrightError) as refusal:
            load_program(path)
        assert str(refusal.value).startswith(f"{path}, {OFFENDING_NODES[name]}: ")


def sample(random):
    regions = {"x": 9, "y": 30}
    return program(
        regions, clear("x", 9), clear("y", 30), *random_body(random, regions, FLOAT_SOURCES, budget=20)
    )


def members(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from members(value[key])


@pytest.mark.parametrize("seed", range(10))
def test_programs_are_written_as_they_were_read(seed):
    document = sample(Random(seed))
    assert program_bytes(load_program(document)) == json.dumps(document, indent=2).encode() + b"\n"
    schemas.validate("program", document, "sample")


@pytest.mark.parametrize("seed", range(10))
def test_any_changed_member_gives_a_score_or_our_error(seed):
    random = Random(seed)
    original = sample(random)
    refusals = 0
    for attempt in range(100):
        document = copy_of(original)
        parent, key = random.choice(list(members(document)))
        if random.random() < 0.2:
            del parent[key]
        else:
            parent[key] = random.choice(ODD_VALUES)
        try:
            score(document)
        except TilewrightError:
            refusals += 1
        else:
            if attempt % 10 == 0:
                schemas.validate("program", document, "an accepted program")
    assert 50 < refusals < 100


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_any_bytes_give_a_score_or_our_error(tmp_path, pack):
    random = Random(0)
    original = pack(json.dumps(sample(random)).encode())
    path = tmp_path / "program"
    for _ in range(400):
        start = random.randrange(len(original))
        end = random.choice([start, start + 1, start + 30, len(original)])
        path.write_bytes(original[:start] + random.randbytes(random.randint(0, 3)) + original[end:])
        with suppress(TilewrightError):
            assert score(path).energy_fj >= 0


@pytest.mark.parametrize("value", ODD_VALUES)
def test_other_json_is_not_a_program(tmp_path, value):
    (tmp_path / "other.json").write_text(json.dumps(value))
    with pytest.raises(TilewrightError, match=r"other\.json, (top level|format): "):
        load_program(tmp_path / "other.json")


@pytest.mark.parametrize(
    "node",
    [
        {"op": "set", "dst": word("x"), "imm": 0, "src": []},
        {"op": "send", "dst": word("x"), "src": [word("x")]},
        op("add", word("x"), word("x")),
        op("xor", word("x"), word("x"), word("x")),
        loop("i", 1, put({"region": "x", "offset": 0})),
        loop("", 1),
    ],
)
def test_the_schema_and_the_parser_refuse_the_same_forms(node):
    document = program({"x": 1}, put(word("x")), node)
    with pytest.raises(TilewrightError, match=r"body\[1\]"):
        load_program(document)
    with pytest.raises(TilewrightError, match=r"body\[1\]"):
        schemas.validate("program", document, "program")


@pytest.mark.parametrize("name", ["div", "cmp"])
def test_integer_programs_have_no_float_instructions(name):
    body = put(word("x")), op(name, word("x"), word("x"), word("x"))
    assert score(program({"x": 1}, *body)).total_executed_instructions == 2
    with pytest.raises(TilewrightError, match=r"body\[1\]\.op"):
        load_program(program({"x": 1}, *body, arithmetic="i32-wrap"))


def nested(depth):
    node = put(word("x"))
    for level in range(depth):
        node = loop(f"v{level}", 1, node)
    return program({"x": 1}, node)


def test_loop_depth_is_limited(tmp_path):
    (tmp_path / "deep.json").write_bytes(program_bytes(load_program(nested(parse.MAX_LOOP_DEPTH))))
    assert score(tmp_path / "deep.json").cycles == 1
    for depth in (parse.MAX_LOOP_DEPTH + 1, 100_000):
        with pytest.raises(TilewrightError, match="nested over 100 deep"):
            load_program(nested(depth))


def test_the_number_of_nodes_is_limited(monkeypatch):
    monkeypatch.setattr(parse, "MAX_NODES", 1000)
    body = [put(word("x"))]
    for level in range(50):
        body = [loop(f"v{level}", 1, *body)] * 2
    with pytest.raises(TilewrightError, match="over 1,000 nodes"):
        load_program(program({"x": 1}, *body))


def test_the_largest_counts_are_accepted():
    body = loop("idle", 2**62 - 1, loop("never", 0, send(word("x", 5)))), loop("i", 2**60 - 1, put(word("x")))
    result = score(program({"x": 1}, *body))
    assert result.energy_fj == 64 * (2**60 - 1)
    assert result.logical_instructions == {"send": 0, "set": 2**60 - 1}


@pytest.mark.parametrize("metadata", [float("inf"), {1, 2}, {"key": b"bytes"}, 10**5000], ids=range(4))
def test_metadata_must_be_json(metadata):
    with pytest.raises(TilewrightError, match="program, metadata: "):
        load_program(program({"x": 1}) | {"metadata": metadata})
