"""`split` through Python, the command and a job, held against the real interpreter."""

import json
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.images import ImageNet, bottleneck
from support.models import assert_least_arena, example, needs_runtime, pack, run, schema, unpack
from support.stages import read, run_all
from typer.testing import CliRunner

import tilewright
from tilewright.allocator import solve as solving
from tilewright.allocator.solvers import limits
from tilewright.allocator.strips import split
from tilewright.commands.app import make_app
from tilewright.schemas import validate

pytestmark = needs_runtime

# The least arena that loads the model, and the most that the split one may need.
ARENAS = {
    "tile/reference/models/pretrainedResnet_quant": (55_984, 42_592),
    "tile/reference/models/person_detect": (85_264, 64_304),
    "network/reference/mcunet_vww": (224_976, 161_296),
}


@pytest.fixture(autouse=True)
def model(here):
    net = ImageNet()
    Path("model.tflite").write_bytes(data := net.finish(bottleneck(net)))
    return data


@pytest.fixture
def no_trial(monkeypatch):
    monkeypatch.setattr("tilewright.allocator.models.measure", lambda *models: None)


def call(line, code=0):
    result = CliRunner().invoke(make_app(), line.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout) if "--json" in line else result.output


def allocate(data, capfd, **settings):
    """Splits a model, and holds all that the answer says against the file and the interpreter."""
    Path("given.tflite").write_bytes(data)
    answer = tilewright.allocate("given.tflite", split=True, output="split.tflite", **settings)
    written = Path("split.tflite").read_bytes()
    assert_least_arena(data, answer.arena.total_before)
    assert_least_arena(written, answer.arena.total_after)
    assert answer.arena.total_after <= answer.arena.total_before
    assert run(written, capfd, 2)[2] == run(data, capfd, 2)[2]
    (old, old_work), (new, new_work) = inventory(data), inventory(written)
    assert (answer.split.multiply_adds_before, answer.split.multiply_adds_after) == (old_work, new_work)
    assert (answer.split.operators_after, answer.split.file_bytes_after) == (len(new), len(written))
    assert answer.split.new_operators == sorted(set(new) - set(old))
    assert "is valid" in call(f"check split.tflite {'--in-place' * ('in_place' in settings)}")
    return answer


def inventory(data):
    """The kind of each operator, and the multiply-adds of all."""
    model, kinds, work = unpack(data), [], 0
    names = {code: name for name, code in vars(schema().BuiltinOperator).items()}
    for graph in model.subgraphs:
        for operator in graph.operators:
            code = model.operatorCodes[operator.opcodeIndex]
            kinds.append(names[max(code.builtinCode, code.deprecatedBuiltinCode)])
            if kinds[-1] in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
                weights, output = (
                    graph.tensors[each].shape for each in (operator.inputs[1], operator.outputs[0])
                )
                work += int(weights.prod()) * int(output[:-1].prod())
    return kinds, work


@pytest.mark.parametrize("name", ARENAS)
def test_reference_models(shared, capfd, name):
    answer = allocate((shared / f"{name}.tflite").read_bytes(), capfd)
    assert answer.arena.total_before == ARENAS[name][0]
    assert answer.arena.total_after == answer.measured.total_after <= ARENAS[name][1]
    assert answer.split.extra_work <= 0.15


def test_less_work_allowed_gives_a_larger_arena(shared, capfd, no_trial):
    data = (shared / "tile/reference/models/pretrainedResnet_quant.tflite").read_bytes()
    none, little = (allocate(data, capfd, max_extra_work=share) for share in (0, "4%"))
    assert none.split.extra_work <= 0
    assert little.split.extra_work <= 0.04
    assert 42_592 < little.arena.total_after <= none.arena.total_after < 55_984


def test_a_capacity_is_met_with_less_work(shared, capfd, no_trial):
    data = (shared / "tile/reference/models/pretrainedResnet_quant.tflite").read_bytes()
    capacities = (42_592, 46_000, 55_000, 55_984)
    answers = [allocate(data, capfd, capacity=capacity) for capacity in capacities]
    assert all(each.arena.total_after <= each.capacity for each in answers)
    work = [each.split.extra_work for each in answers]
    assert work == sorted(work, reverse=True)
    assert work[0] > work[1]
    assert [bool(each.split.regions) for each in answers] == [True, True, True, False]


def test_a_capacity_out_of_reach_says_what_was_found(no_trial):
    least = tilewright.allocate("model.tflite", split=True).arena.total_after
    text = call(
        "allocate model.tflite --split --capacity 4000 --output split.tflite --require-placed", code=1
    )
    assert f"{least:,} bytes, over the capacity of 4,000" in text
    assert not Path("split.tflite").exists()
    validate("allocation", call("allocate model.tflite --split --capacity 4000 --json"), "the answer")
    run_all(job={"buffers": "model.tflite", "split": True, "capacity": 4000})
    assert "no strips were found that fit 4,000 bytes" in Path("results/report.html").read_text()


def test_a_slow_host_gives_the_same_answer_within_the_time_limit(monkeypatch, no_trial):
    expected = tilewright.allocate("model.tflite", split=True)
    now, solve = [0.0], solving.improve

    def slowly(instance, best, bound, limit):
        now[0] += 3
        limit.exhausted()
        return solve(instance, best, bound, limit)

    monkeypatch.setattr(limits, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(solving, "improve", slowly)
    assert tilewright.allocate("model.tflite", split=True).document() == expected.document()
    assert 0 < now[0] < 20


def test_the_command_python_and_a_job_agree(monkeypatch):
    answer = call("allocate model.tflite --split --max-extra-work 5% --output command.tflite --json")
    validate("allocation", answer, "the answer")
    assert answer.pop("measured")["total_after"] == answer["arena"]["total_after"]
    monkeypatch.setattr("tilewright.allocator.formats.models.tflite.runtime.find_spec", lambda name: None)
    alone = tilewright.allocate("model.tflite", split=True, max_extra_work=0.05, output="python.tflite")
    assert "nothing has compared the split model's outputs" in alone.describe()[-1]
    run_all(job={"buffers": "model.tflite", "split": True, "max_extra_work": "5%"})
    assert answer == alone.document() == read("job/allocation.json")
    files = ("command.tflite", "python.tflite", "results/job/placed.tflite")
    assert len({Path(name).read_bytes() for name in files}) == 1
    page = Path("results/report.html").read_text()
    for words in ("must now also register CONCATENATION", "The whole arena", "linear planner", "tensor"):
        assert words in page


def test_wrong_strips_are_caught_even_if_the_outputs_hide_them(monkeypatch):
    net = ImageNet()
    result = bottleneck(net)
    Path("model.tflite").write_bytes(net.finish(net.apply("ZEROS_LIKE", [result], net.shape(result))))
    rewrite = split.rewrite

    def misjoined(file, cuts):
        graph = rewrite(file, cuts)
        graph.operators[-2].inputs.reverse()
        return graph

    monkeypatch.setattr(split, "rewrite", misjoined)
    assert "the strips give other values" in call(
        "allocate model.tflite --split --output split.tflite", code=1
    )
    assert not Path("split.tflite").exists()


def test_a_planned_or_split_model_can_be_given_again(model, capfd, no_trial):
    first = allocate(model, capfd, max_extra_work=0, capacity=24_000)
    second = allocate(Path("split.tflite").read_bytes(), capfd)
    assert second.arena.total_before == first.arena.total_after
    assert [entry.name for entry in unpack(Path("split.tflite").read_bytes()).metadata] == [
        b"OfflineMemoryAllocation"
    ]


def test_strips_in_place_and_beside_a_subgraph(capfd, no_trial):
    net = ImageNet("float32")
    condition, wide = net.input([1], "bool"), net.convolve(net.image(32, 32, 1), 16)
    result = net.convolve(net.apply("TANH", [wide], net.shape(wide)), 1)
    options = {"thenSubgraphIndex": 1, "elseSubgraphIndex": 1}
    net.finish(net.apply("IF", [condition, result], net.shape(result), "IfOptions", **options))
    net.begin()
    data = net.finish(net.convolve(net.image(32, 32, 1), 1))
    assert allocate(data, capfd).split.regions
    assert allocate(data, capfd, in_place=True).split.regions


def test_each_copy_of_an_operator_gets_its_stated_scratch(no_trial):
    answer = tilewright.allocate("model.tflite", split=True, scratch={"CONV_2D@2": 512})
    copies = [number for number, origin in enumerate(answer.split.origins) if origin == 2]
    gaps = {each.label: each.size for each in answer._problem.buffers if each.label.startswith("scratch")}
    assert gaps == {f"scratch:CONV_2D@{number}": 512 for number in copies}
    assert len(copies) > 1


def test_a_model_that_gains_nothing_is_planned_as_without_split(shared, no_trial):
    path = shared / "tile/reference/models/hey_mycroft.tflite"
    answer = tilewright.allocate(path, split=True, output="split.tflite")
    tilewright.allocate(path, output="planned.tflite")
    assert Path("split.tflite").read_bytes() == Path("planned.tflite").read_bytes()
    assert (answer.split.regions, answer.arena.total_after) == ([], 21_408)


def test_the_reason_names_an_operator_that_cannot_be_split(no_trial):
    net = ImageNet()
    inputs = [net.image(32, 32, 8), net.constant([1, 2], "int32")]
    Path("mean.tflite").write_bytes(net.finish(net.apply("MEAN", inputs, [1, 8], "ReducerOptions")))
    assert "Its peak is at MEAN@0, which cannot run in strips" in call("allocate mean.tflite --split")


def test_shapes_that_disagree_with_the_options_are_not_split(model, no_trial):
    broken = unpack(model)
    broken.subgraphs[0].operators[1].builtinOptions.strideH = 0
    Path("broken.tflite").write_bytes(pack(broken))
    assert "DEPTHWISE_CONV_2D@1, which cannot run in strips" in call("allocate broken.tflite --split")


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("model.tflite --split --max-extra-work 15", "Write it as 15% or 0.15"),
        ("model.tflite --split --max-extra-work -1%", "Write it as 15% or 0.15"),
        ("list.csv --split", "Leave split out"),
        ("custom.tflite --split --capacity 1MiB", "what Mine takes of that is not known"),
    ],
)
def test_mistakes_are_explained(line, complaint):
    Path("list.csv").write_text("id,lower,upper,size\na,0,1,8\n")
    net = ImageNet()
    Path("custom.tflite").write_bytes(net.finish(net.apply("Mine", [bottleneck(net)], [1])))
    assert complaint in call(f"allocate {line}", code=2)


def test_a_limit_without_split_is_a_warning(no_trial):
    Path("plain.tflite").write_bytes(example())
    assert "max_extra_work is not applied" in call("allocate plain.tflite --max-extra-work 5%")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "flatbuffers", None)
    monkeypatch.delitem(sys.modules, "tilewright.allocator.strips.writer", raising=False)
    command = call("allocate model.tflite --split", code=2).split("`")[1]
    assert shlex.split(command) == [sys.executable, "-m", "pip", "install", "tilewright[split]"]
