import json
from collections import Counter
from dataclasses import replace
from random import Random

import pytest
from support.loop_nests import nested_program, tangled_program
from support.spatial_oracle import early_reads, expand, upstream_proof_visits
from support.spatial_programs import clear, loop, op, program, put, send, word

from tilewright.spatial.api import load_program, program_bytes, score
from tilewright.spatial.optimize.budget import Budget
from tilewright.spatial.optimize.clearing import clear_late_words
from tilewright.spatial.optimize.draft import (
    FreshNames,
    arrays_of,
    draft_of,
    origin,
    unroll_tables,
    uses,
)
from tilewright.spatial.optimize.layout import share, stack
from tilewright.spatial.optimize.passes import distribute as distribution
from tilewright.spatial.optimize.passes import roll
from tilewright.spatial.optimize.passes.bands import Band, Part, loops_of_band
from tilewright.spatial.optimize.passes.block import in_blocks
from tilewright.spatial.optimize.passes.copies import forward_copies
from tilewright.spatial.optimize.passes.dead_stores import drop_dead_stores
from tilewright.spatial.optimize.passes.distribute import distribute, isolate_reuse
from tilewright.spatial.optimize.passes.fuse import fuse_receives
from tilewright.spatial.optimize.passes.lifetimes import separate_lifetimes
from tilewright.spatial.optimize.passes.peel import peel_first_steps
from tilewright.spatial.optimize.passes.split import split_arrays
from tilewright.spatial.optimize.passes.stage import stage_reused_data
from tilewright.spatial.optimize.passes.staging import find_streams, rebuild
from tilewright.spatial.program.model import BINARY32, make_program
from tilewright.spatial.program.nodes import Loop, executed, measure

SEEDS = 15


def draft(regions, *body):
    return draft_of(load_program(program(regions, *body)))


def as_json(layout):
    regions, body = layout.regions_and_body()
    body = unroll_tables(clear_late_words(regions, body))
    return json.loads(program_bytes(make_program(BINARY32, regions, body, {}, name="test")))


def formulas(document, known):
    """How each word sent is computed, and how many are received. `known` numbers the formulas."""
    memory, sent, received = {}, [], 0
    for _, node, sources, destination in expand(document["body"]):
        values = [memory[source] for source in sources]
        received += node["op"] == "recv"
        if node["op"] == "send":
            sent += values
        elif node["op"] == "copy":
            memory[destination] = values[0]
        else:
            formula = (node["op"], node.get("predicate"), node.get("imm"), *values)
            memory[destination] = known.setdefault(received if node["op"] == "recv" else formula, len(known))
    return sent, received


def assert_same_formulas(original, layout):
    known = {}
    assert formulas(as_json(layout), known) == formulas(original, known)


def sizes(body):
    return sorted((origin(name), array.words) for name, array in arrays_of(body).items())


def ops(body):
    return [node.op for node in executed(body)]


def receive(name, words):
    return loop("n", words, op("recv", word(name, n=1)))


def band_of(node, executions=1):
    loops = loops_of_band(node)
    return Band({each.variable: each.count for each in loops}, loops[-1].body, executions, 0)


def distributed(body):
    mentions = Counter(use.operand.region for use in uses(body))
    return sum(((isinstance(node, Loop) and distribute(node, mentions)) or (node,) for node in body), ())


PASSES = {
    "none": stack,
    "split": lambda body: stack(split_arrays(body)),
    "dead_stores": lambda body: stack(drop_dead_stores(body)),
    "lifetimes": lambda body: stack(separate_lifetimes(body)[0]),
    "share": lambda body: share(split_arrays(body)),
    "copies": lambda body: stack(forward_copies(separate_lifetimes(split_arrays(body))[0])),
    "distribute": lambda body: stack(distributed(separate_lifetimes(split_arrays(body))[0])),
    "peel": lambda body: stack(peel_first_steps(split_arrays(body))),
}


@pytest.mark.parametrize("generate", [tangled_program, nested_program])
def test_each_pass_keeps_every_formula(generate):
    for seed in range(SEEDS):
        original, known = generate(Random(seed)), {}
        body, expected = draft_of(load_program(original)), formulas(original, known)
        for name, change in PASSES.items():
            assert formulas(as_json(change(body)), known) == expected, (seed, name)


def test_any_legal_nesting_with_any_buffers_keeps_every_formula():
    def shuffle(body, random):
        for node in body:
            if not isinstance(node, Loop) or node.variable in ("in", "out", "word"):
                yield node
                continue
            band = band_of(node)
            nesting = band.as_written
            for variable in band.counts:
                nesting = random.choice(list(band.neighbours(nesting, variable)))
            streams = [stream for stream in find_streams(band) if random.random() < 0.7]
            depths = {stream: random.randint(0, len(nesting)) for stream in streams}
            seen.update(
                ["tiled"] * (len(nesting) > len(band.counts)), ["stored"] * any(s.stores for s in depths)
            )
            yield from rebuild(band, nesting, depths, names)

    seen = set()
    for seed in range(4 * SEEDS):
        random = Random(seed)
        original = (nested_program if seed % 4 else tangled_program)(random)
        body = split_arrays(draft_of(load_program(original)))
        names = FreshNames(body)
        assert_same_formulas(original, share(tuple(shuffle(body, random))))
    assert seen == {"tiled", "stored"}


@pytest.mark.parametrize("way", [distribute, isolate_reuse])
def test_blocks_of_any_size_keep_every_formula(way, monkeypatch):
    monkeypatch.setattr(distribution, "_MANY_WORDS", 1)

    def block(nodes):
        for node in nodes:
            if not isinstance(node, Loop) or node.count < 2 or node.variable == "word":
                yield node
                continue
            size = random.randint(2, min(node.count, 3))
            blocked = in_blocks(node, f"{node.variable}/{size}", size, way, mentions)
            edges.update([min(node.count % size, 2)] if blocked else [])
            yield from blocked or [replace(node, body=tuple(block(node.body)))]

    edges = set()
    for seed in range(4 * SEEDS):
        random = Random(seed)
        original = (nested_program if seed % 2 else tangled_program)(random)
        body = separate_lifetimes(split_arrays(draft_of(load_program(original))))[0]
        mentions = Counter(use.operand.region for use in uses(body))
        assert_same_formulas(original, share(tuple(block(body))))
    assert edges == {0, 1, 2}


def test_only_cold_text_with_constant_steps_is_rolled(monkeypatch):
    monkeypatch.setattr(roll, "_FEWEST_NODES", 0)

    def steps(places):
        return [
            step
            for index, place in enumerate(places)
            for step in (op("mul", word("t"), word("m", place), word("m", 99 - index)), send(word("t")))
        ]

    hot = loop("i", 1000, *steps(range(4)))
    original = program({"m": 100, "t": 1}, receive("m", 100), *steps([0, 3, 6, 9, 12, 1, 2, 4, 8]), hot)
    body = roll.roll_cold_text(draft_of(load_program(original)))
    assert [measure([node]).nodes for node in body] == [2, 3, *[1] * 8, 9]
    assert_same_formulas(original, stack(body))


def test_fusing_a_receive_keeps_every_formula():
    fused = 0
    for seed in range(20 * SEEDS):
        random = Random(seed)
        count = random.choice([3, 4, 4, 5])
        read, other = (
            word("x", random.choice([0, 1, 1, 2]), i=random.choice([3, 3, 3, 2]), k=1) for _ in "ab"
        )
        step = random.choice([op("add", word("y", i=1), word("y", i=1), read), op("mul", other, read, read)])
        between = random.choice([put(word("y")), put(word("y")), op("recv", word("y")), send(word("x", 5))])
        original = program(
            {"x": 20, "y": 5},
            receive("x", 20),
            receive("y", 5),
            loop("n", 12, op("recv", word("x", 1, n=1))),
            between,
            loop("i", count, loop("k", random.choice([2, 3]), step)),
            *(loop("n", words, send(word(name, n=1))) for name, words in (("x", 20), ("y", 5))),
        )
        body = draft_of(load_program(original))
        changed = fuse_receives(body, False)
        fused += changed != body
        assert_same_formulas(original, share(changed))
    assert fused > 10


@pytest.mark.parametrize(("stride", "pin_rounds", "words"), [(1, True, 3), (0, False, 3), (0, True, 12)])
def test_received_rows_shrink_to_one_unless_a_pinned_round_reads_them(stride, pin_rounds, words):
    total = word("y", i=stride)
    rows = loop("i", 4, put(total), loop("k", 3, op("add", total, total, word("x", i=3, k=1))), send(total))
    body = fuse_receives(draft({"x": 12, "y": 4}, receive("x", 12), rows), pin_rounds)
    assert ("x", words) in sizes(share(body).body)


def test_split_parts_words_that_only_a_filling_loop_joins():
    body = draft({"m": 10}, receive("m", 10), send(word("m", 9)), loop("i", 4, send(word("m", 2, i=1))))
    assert sizes(split_arrays(body)) == [("m", 1), ("m", 2), ("m", 3), ("m", 4)]


def test_split_cuts_a_table_of_literals():
    original = program({"m": 40}, *(put(word("m", i), 100 + i) for i in range(40)), send(word("m", 17)))
    body = drop_dead_stores(split_arrays(draft_of(load_program(original))))
    assert [node.imm for node in unroll_tables(body)] == [117, None]


def test_dead_stores_go_and_every_recv_stays():
    x, total = word("m", i=1), word("sum")
    body = draft(
        {"m": 8, "sum": 1, "junk": 1},
        clear("m", 8),
        put(total),
        op("recv", word("junk")),
        loop("i", 8, op("recv", x), op("add", total, total, x), op("copy", x, x), send(x)),
    )
    assert ops(drop_dead_stores(body)) == ["recv", "recv", "send"]


def test_a_store_that_the_next_iteration_reads_is_not_dead():
    body = draft({"s": 1}, put(word("s")), loop("i", 2, send(word("s")), put(word("s"), 1)))
    assert drop_dead_stores(body) == body


def test_an_array_that_lives_within_an_iteration_shrinks():
    body = draft({"m": 50}, loop("i", 50, op("recv", word("m", i=1)), send(word("m", i=1))))
    assert sizes(separate_lifetimes(body)[0]) == [("m", 1)]


def test_only_disjoint_lifetimes_share_cells():
    def emit(name):
        return loop("i", 20, send(word(name, i=1)))

    regions = {"a": 20, "b": 20}
    in_turn = draft(regions, receive("a", 20), emit("a"), receive("b", 20), emit("b"))
    together = draft(regions, receive("a", 20), receive("b", 20), emit("a"), emit("b"))
    assert [region.words for region in share(in_turn).regions_and_body()[0]] == [20]
    assert sorted(share(together).regions_and_body()[0]) == [("a", 20), ("b", 20)]


def test_a_copy_is_forwarded_until_its_source_changes():
    a, b = word("a"), word("b")
    start = [op("recv", a), op("copy", b, a)]
    assert ops(drop_dead_stores(forward_copies(draft({"a": 1, "b": 1}, *start, send(b))))) == ["recv", "send"]
    spoiled = draft({"a": 1, "b": 1}, *start, op("recv", a), send(b))
    assert forward_copies(spoiled) == spoiled


def test_peeling_saves_the_write_that_starts_a_sum():
    total = word("sum")
    add = loop("i", 5, op("add", total, total, word("m", i=1)))
    body = draft({"m": 5, "sum": 1}, loop("r", 100, receive("m", 5), put(total), add, send(total)))
    before, after = (
        sum(array.accesses for array in arrays_of(b).values()) for b in (body, peel_first_steps(body))
    )
    assert before - after == 100 - 1


def test_distributing_gives_each_sum_a_word_unless_the_next_sum_needs_it():
    total = word("sum")

    def nest(*start):
        add = loop("k", 3, op("add", total, total, word("m", i=1, k=1)))
        body = draft({"m": 9, "sum": 1}, receive("m", 9), put(total), loop("i", 7, *start, add, send(total)))
        return separate_lifetimes(drop_dead_stores(body))[0]

    assert [node.count for node in distributed(nest(put(total)))] == [9, 7, 7, 7]
    assert sizes(distributed(nest(put(total)))) == [("m", 9), ("sum", 7)]
    assert distributed(nest()) == nest()


def test_a_sum_may_move_but_a_wavefront_may_not():
    def may_swap(destination, source):
        nest = loop("i", 4, loop("j", 4, op("add", destination, source, word("m", 30))))
        band = band_of(draft({"m": 31, "c": 30}, clear("m", 31), clear("c", 30), nest)[-1])
        return band.keeps_dependences((Part("j", 1), Part("i", 1)))

    assert may_swap(word("c", i=1), word("c", i=1))
    assert not may_swap(word("c"), word("c"))
    assert not may_swap(word("c", 5, i=5, j=1), word("c", 1, i=5, j=1))


@pytest.mark.parametrize("order", ["ijk", "ikj", "kij", "jki"])
def test_staging_tiles_a_product_of_prime_sizes_in_any_loop_order(order):
    counts = {"i": 211, "j": 199, "k": 223}
    total = word("c", i=199, j=1)
    nest = [
        op("mul", word("t"), word("a", i=223, k=1), word("b", k=199, j=1)),
        op("add", total, total, word("t")),
    ]
    for variable in reversed(order):
        nest = [loop(variable, counts[variable], *nest)]
    regions = {"t": 1, "a": 211 * 223, "b": 223 * 199, "c": 211 * 199}
    out = loop("n", 211 * 199, send(word("c", n=1)))
    body = draft(regions, *(receive(name, regions[name]) for name in "abc"), *nest, out)
    result = score(as_json(stage_reused_data(share(body), False, Budget(120))))
    memory_fj = sum(result.components[name]["energy_fj"] for name in ("reads", "writes"))
    # Six accesses at 64 fJ are the floor, and a word in another tile costs 320 fJ or more.
    assert memory_fj / (211 * 199 * 223) < 600


def test_only_the_words_that_are_written_late_are_cleared():
    long = loop("i", 400, loop("j", 400, op("add", word("early"), word("early", i=1), word("early", j=1))))
    body = draft({"early": 400, "late": 7}, receive("early", 400), long, receive("late", 7))
    cleared = as_json(stack(body))
    assert [node["count"] for node in cleared["body"]] == [7, 400, 400, 7]
    assert upstream_proof_visits(cleared) == 1 + 7 + 1 + 400
    assert early_reads(cleared | {"body": cleared["body"][:2]}) == ([], 407)
