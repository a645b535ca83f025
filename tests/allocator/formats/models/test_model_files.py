"""A model through the command, Python and the workflow, and files that are not sound models."""

import gzip
import json
import os
import random
import shutil
import sys
from pathlib import Path

import pytest
from support.models import EXAMPLE, Net, needs_runtime
from support.stages import read, run_all
from typer.testing import CliRunner

import tilewright
from tilewright import TilewrightError
from tilewright.allocator.formats.models.settings import ModelSettings
from tilewright.allocator.formats.models.tflite import model as tflite
from tilewright.commands.app import make_app
from tilewright.formats.models.tflite import parse_tflite
from tilewright.schemas import validate


@pytest.fixture(autouse=True)
def model(here):
    shutil.copy(EXAMPLE, "model.tflite")


@pytest.fixture
def no_runtime(monkeypatch):
    monkeypatch.setitem(sys.modules, "tflite_micro", None)


def call(line, code=0):
    result = CliRunner().invoke(make_app(), line.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout) if "--json" in line else result.output


@needs_runtime
def test_the_measurement_is_shown_but_changes_no_artifact(monkeypatch):
    answer = call("allocate model.tflite --output planned.tflite --json")
    validate("allocation", answer, "the answer")
    measured = answer.pop("measured")
    assert (measured["head_before"], measured["head_after"], measured["invocations"]) == (2048, 1536, 3)
    sizes = {name: size for name, size in measured.items() if name != "invocations"}
    assert answer["arena"] == {"written": True, "reason": None, **sizes}

    run_all(job={"buffers": "model.tflite"})
    assert read("job/logs/allocate.metrics.json")["measured"] == measured
    assert "Measured in TFLite Micro" in Path("results/job/logs/allocate.log").read_text()
    assert "<!--measured-->" in Path("results/report.html").read_text().partition("Measured in TFLite")[0]
    assert "Measured in TFLite Micro" in Path("results/report.html").read_text()
    assert read("job/allocation.json") == answer

    monkeypatch.setitem(sys.modules, "tflite_micro", None)
    alone = tilewright.allocate("model.tflite", output="alone.tflite")
    assert "tilewright[tflite]" in alone.measured
    assert alone.document() == answer
    placed = ("planned.tflite", "alone.tflite", "results/job/placed.tflite")
    assert len({Path(name).read_bytes() for name in placed}) == 1


@needs_runtime
@pytest.mark.parametrize(("stride", "harm"), [(0, "the outputs change"), (4096, "the arena grows")])
def test_a_harmful_plan_is_caught_in_the_interpreter(monkeypatch, stride, harm):
    def wrong(self, addresses):
        return self.file.with_plan([stride * index for index in range(len(self.file.tensors))])

    monkeypatch.setattr(tflite.TfliteModel, "placed_bytes", wrong)
    assert harm in call("allocate model.tflite --output planned.tflite", code=1)
    assert not Path("planned.tflite").exists()


@needs_runtime
def test_a_model_that_the_interpreter_cannot_load_is_still_answered():
    net = Net()
    Path("odd.tflite").write_bytes(net.finish(net.apply("Mine", [net.input([8])], [8])))
    text = call("allocate odd.tflite --output same.tflite")
    assert "The model is unchanged. The scratch of Mine is not known" in text
    assert "cannot load the model (Failed to get registration" in text
    assert Path("same.tflite").read_bytes() == Path("odd.tflite").read_bytes()


def test_check(no_runtime):
    assert "from 2,048 to 1,536 bytes" in call("allocate model.tflite --output planned.tflite")
    Path("answer.json").write_text(json.dumps(call("allocate model.tflite --json")))
    for files in ("planned.tflite", "model.tflite planned.tflite", "model.tflite answer.json"):
        assert "is valid" in call(f"check {files} --capacity 1536")
        assert "range:" in call(f"check {files} --capacity 1535", code=1)
    assert "carries no plan" in call("check model.tflite --capacity 1536", code=1)
    assert "With scratch" in call("check planned.tflite --capacity 1536 --scratch FULLY_CONNECTED=16", code=1)
    Path("wrong.tflite").write_bytes(parse_tflite(EXAMPLE.read_bytes()).with_plan([0] * 9))
    assert "Buffers input and narrow both hold" in call("check model.tflite wrong.tflite", code=1)


def test_a_capacity_bounds_the_head(no_runtime):
    roomy = tilewright.allocate("model.tflite", "1MiB")
    assert (roomy.height, roomy.capacity, roomy.arena.head_after) == (1536, 1 << 20, 1536)
    assert tilewright.allocate("model.tflite", 1500).shortfall_bytes == 36


@needs_runtime
def test_a_fit_that_cannot_be_written_is_no_placement():
    net = Net()
    data = net.finish(net.apply("Mine", [net.apply("RELU", [net.input([64])], [64])], [1]))
    Path("odd.tflite").write_bytes(data)
    answer = tilewright.allocate("odd.tflite", 300, in_place=True)
    assert (answer.status, answer.addresses) == ("unknown", None)
    assert "--scratch Mine=0" in answer.reason


def test_a_job_has_the_same_settings(no_runtime):
    Path("packed.gz").write_bytes(gzip.compress(EXAMPLE.read_bytes()))
    rows = run_all(job={"buffers": "packed.gz", "in_place": True, "scratch": {"FULLY_CONNECTED": "0x40"}})
    assert rows["job"]["height"] == read("job/allocation.json")["arena"]["head_after"] == 1600
    assert rows["job"]["result"] == "job/placed.tflite"
    assert "to 1,600 bytes" in Path("results/report.html").read_text()


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("model.tflite --memory a=1KiB", "plans one arena"),
        ("model.tflite --shape x=1x2", "Leave the shapes out"),
        ("model.tflite --shape x=1xn", "is not a shape"),
        ("model.tflite --scratch 16", "has no name"),
        ("model.tflite --scratch A=1 --scratch A=2", "given twice"),
        ("model.tflite --scratch A=lots", "is not a size"),
        ("model.tflite --output model.tflite", "is also an input"),
        ("model.tflite --output plan.csv", "End its name in .tflite"),
        ("list.csv --in-place", "Leave in_place out"),
        ("pointer.onnx", "is a Git LFS pointer, not an ONNX model"),
        ("empty.tflite", "does not start like a TFLite model"),
        ("short.tflite", "but is only 800 bytes long"),
        ("huge.tflite", "is over 2 GiB"),
    ],
)
def test_mistakes_are_explained(line, complaint):
    Path("list.csv").write_text("id,lower,upper,size\na,0,1,8\n")
    Path("pointer.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    Path("empty.tflite").touch()
    for name, size in (("short.tflite", 800), ("huge.tflite", 3 << 30)):
        os.truncate(shutil.copy(EXAMPLE, name), size)
    assert complaint in call(f"allocate {line}", code=2)


def test_damage_gives_an_answer_or_a_clear_error():
    chance, refused = random.Random(0), 0
    plain = EXAMPLE.read_bytes()
    originals = (plain, parse_tflite(plain).with_plan([-1] * 9))
    for turn in range(1000):
        data = bytearray(originals[turn % 2])
        for _ in range(chance.randint(1, 3)):
            word = chance.choice([0, 1, 4, 118, (1 << 31) - 1, (1 << 32) - 1, chance.randrange(len(data))])
            at, width = chance.randrange(len(data) // 2) * 2, chance.choice([1, 2, 4])
            data[at : at + width] = word.to_bytes(4, "little")[:width]
        try:
            model = tflite.read_tflite(bytes(data), "model", None, ModelSettings(in_place=turn % 3 == 0))
        except TilewrightError:
            refused += 1
            continue
        model.violations()
        model.evaluate_plan([0] * len(model.problem.buffers))
        plan = (16,) * len(model.file.tensors)
        again = parse_tflite(model.file.with_plan(plan))
        # As text, since a damaged scale may be NaN.
        assert (repr(again.structure), again.plan) == (repr(model.file.structure), plan)
    assert 100 < refused < 900


def test_every_cut_is_noticed():
    data = EXAMPLE.read_bytes()
    for length in range(8, len(data) - 4, 3):
        with pytest.raises(TilewrightError, match="is not a usable TFLite model"):
            tflite.read_tflite(data[:length], "model", None, ModelSettings())
