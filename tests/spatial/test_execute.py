import hashlib
from random import Random

import numpy as np
import pytest
from support import spatial_oracle as oracle
from support.spatial_programs import (
    BINARY32,
    EDGE_WORDS,
    FLOAT_SOURCES,
    SOURCES,
    loop,
    op,
    program,
    put,
    random_body,
    random_word,
    reference,
    reference_path,
    send,
    word,
)

from tilewright.errors import TilewrightError
from tilewright.spatial.api import load_program
from tilewright.spatial.build.mlp import MlpSettings, build_mlp
from tilewright.spatial.run import bytecode
from tilewright.spatial.run.execute import execute
from tilewright.spatial.run.tape import measure_accuracy, mnist_draw

COMPILED, MIXED, INTERPRETED = 0, 4, 10**18
NO_TAPE = np.zeros(0, np.uint32)


@pytest.mark.parametrize("hot", [COMPILED, INTERPRETED])
def test_small_reference_executions(shared, hot):
    for name, run in reference(shared, "small-executions.json").items():
        tape = np.array(run["input"], np.uint32)
        result = execute(load_program(reference_path(shared, name)), tape, hot_executions=hot)
        assert result.output.tolist() == run["output"], name
        for region, words in run.get("final_regions", {}).items():
            assert result.regions[region].tolist() == words, (name, region)


@pytest.mark.parametrize(
    ("name", "draws"),
    [("seed-adam-w32-e100-k8", 8), ("qda-small", 8), ("sgd-w32-e300", 2), ("sgd-w64-e500-rate0.1", 1)],
)
def test_mnist_reference_executions(shared, name, draws):
    if name == "sgd-w64-e500-rate0.1":
        learner = build_mlp(MlpSettings(optimizer="sgd", width=64, epochs=500, rate=0.1))
    else:
        learner = load_program(reference_path(shared, name))
    for run in reference(shared, "mnist-executions.json")[name][:draws]:
        tape, labels = mnist_draw(
            shared / "spatial/reference/mnist-train-3x3.npz", None, seed=run["dataset_seed"]
        )
        assert hashlib.sha256(tape.astype("<u4")).hexdigest() == run["tape_sha256"]
        result = execute(learner, tape)
        assert hashlib.sha256(result.output.astype("<i8")).hexdigest() == run["predictions_int64_sha256"]
        assert measure_accuracy(result.output, labels, "labels")["correct"] == run["correct"]
        if "parameters_sha256" in run:
            parameters = np.concatenate([result.regions[key] for key in ("w1", "b1", "w2", "b2")])
            assert hashlib.sha256(parameters.astype("<u4")).hexdigest() == run["parameters_sha256"]


def assert_matches_plain_interpreter(document, tape, modes=(COMPILED, MIXED, INTERPRETED)):
    output, memory = oracle.interpret(document, tape)
    for hot in modes:
        result = execute(load_program(document), np.array(tape, np.uint32), hot_executions=hot)
        assert result.output.tolist() == output
        assert {(region, index): result.regions[region][index] for region, index in memory} == memory


@pytest.mark.parametrize("seed", range(24))
def test_random_programs_match_a_plain_interpreter(monkeypatch, seed):
    random = Random(seed)
    if seed % 2:
        monkeypatch.setattr(bytecode, "SLICE_INSTRUCTIONS", 20)
    arithmetic, ops = ("i32-wrap", SOURCES) if seed % 3 == 0 else (BINARY32, FLOAT_SOURCES)
    regions = {"one": 1, "few": 3, "many": 70}
    fill = [loop("i", words, op("recv", word(name, i=1))) for name, words in regions.items()]
    document = program(regions, *fill, *random_body(random, regions, ops, longest=40), arithmetic=arithmetic)
    tape = [random_word(random) for _ in range(load_program(document).input_words)]
    assert_matches_plain_interpreter(document, tape)


def test_every_instruction_on_every_pair_of_edge_values():
    size = len(EDGE_WORDS)
    left, right, result = word("x", i=1), word("x", j=1), word("result")
    instructions = [op(name, result, left, right) for name in ("add", "sub", "mul", "div", "cmp")]
    instructions += [
        op("cmp", result, left, right) | {"predicate": p} for p in ("lt", "le", "gt", "ge", "eq", "ne")
    ]
    instructions += [op("select", result, left, right, word("x", 2)), op("copy", result, right)]
    pairs = loop(
        "i", size, loop("j", size, *(node for each in instructions for node in (each, send(result))))
    )
    document = program({"x": size, "result": 1}, loop("i", size, op("recv", word("x", i=1))), pairs)
    assert_matches_plain_interpreter(document, EDGE_WORDS)


def test_constants_are_not_folded_into_other_bits():
    """An optimizer may drop a product by one, which would let a NaN keep its payload."""
    x, one, zero, result = word("x"), word("k"), word("k", 1), word("result")
    identities = [op("mul", result, x, one), op("sub", result, x, zero), op("add", result, x, zero)]
    identities += [op("div", result, zero, zero), op("sub", result, x, x)]
    body = [
        put(one, 0x3F800000),
        put(zero),
        op("recv", x),
        *(n for each in identities for n in (each, send(result))),
    ]
    document = program({"x": 1, "k": 2, "result": 1}, loop("i", len(EDGE_WORDS), *body))
    assert_matches_plain_interpreter(document, EDGE_WORDS)


def test_sums_are_neither_fused_nor_reordered():
    random, size = Random(0), 1000
    term, total = word("s"), word("s", 1)
    dot = loop("i", size, op("mul", term, word("x", i=2), word("x", 1, i=2)), op("add", total, total, term))
    fill = loop("i", 2 * size, op("recv", word("x", i=1)))
    tape = np.array([random.uniform(-1, 1) for _ in range(2 * size)], np.float32).view(np.uint32)
    assert_matches_plain_interpreter(
        program({"s": 2, "x": 2 * size}, fill, put(total), dot, send(total)), tape
    )


def test_cold_code_is_not_compiled(shared):
    assert not bytecode.assemble(load_program(reference_path(shared, "qda-small"))).kernels
    kernels = bytecode.assemble(build_mlp(MlpSettings())).kernels
    assert 0 < sum(kernel.loop.iteration.nodes for kernel in kernels) < 300


def test_a_long_loop_reports_progress_and_can_be_interrupted():
    counting = loop("i", 10**12, op("add", word("x"), word("x"), word("x", 1)))
    endless = load_program(
        program({"x": 2}, put(word("x")), put(word("x", 1), 1), counting, arithmetic="i32-wrap")
    )
    reports = []

    def interrupt_at_the_third(done, total):
        reports.append((done, total))
        if len(reports) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        execute(endless, NO_TAPE, progress=interrupt_at_the_third)
    assert 0 < reports[0][0] < reports[1][0] < reports[2][0] < reports[2][1] == 10**12 + 2


def test_the_deepest_nest_and_idle_loops_run():
    node = op("recv", word("x", -(10**30), v0=10**30, v99=1))
    for level in reversed(range(100)):
        node = loop(f"v{level}", 2 if level == 99 else 1, node, start=int(level == 0))
    document = program({"x": 2}, loop("idle", 2**62 - 1), node, send(word("x", 1)))
    assert execute(load_program(document), np.array([5, 6], np.uint32)).output.tolist() == [6]


@pytest.mark.parametrize(("words", "fault"), [(0, "short"), (2, "short"), (4, "long")])
def test_a_tape_of_the_wrong_length_is_refused(words, fault):
    three = load_program(program({"x": 1}, loop("i", 3, op("recv", word("x")))))
    with pytest.raises(
        TilewrightError, match=rf"draw\.npy: is too {fault}\. It holds {words} words.* receives 3"
    ):
        execute(three, np.zeros(words, np.uint32), "draw.npy")


@pytest.mark.parametrize(("count", "node"), [(10**14, put(word("x"))), (2**31, send(word("x")))])
def test_runs_beyond_the_limits_are_refused(count, node):
    with pytest.raises(TilewrightError, match="the limit for execution"):
        execute(load_program(program({"x": 1}, put(word("x")), loop("i", count, node))), NO_TAPE)
