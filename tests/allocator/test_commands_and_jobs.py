"""Memories, warnings and missing placements, as the commands and the workflow show them."""

import json
from pathlib import Path

import pytest
from support.buffers import lanes_dump
from support.models import EXAMPLE
from support.stages import prepare, read, run_all
from typer.testing import CliRunner

from tilewright import TilewrightError, allocate
from tilewright.allocator.formats.sources import read_buffers
from tilewright.commands.app import make_app

OPTIONS = ("--memory", "sram=320,reserved=0:0x40", "--memory", "psram=4KiB,cost=10")
MEMORIES = [
    {"name": "sram", "capacity": 320, "reserved": [[0, 64]]},
    {"name": "psram", "capacity": "4KiB", "cost": 10},
]


@pytest.fixture(autouse=True)
def buffers(here):
    rows = "big,0,1,1000,8\nb,0,1,128,8\nc,0,1,128,8\nd,0,1,128,8\n"
    Path("in.csv").write_text(f"id,lower,upper,size,align\n{rows}")


def call(*arguments, code=0):
    result = CliRunner().invoke(make_app(), arguments, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def test_the_command_and_the_job_give_the_same_answer_and_it_checks():
    result = call("allocate", "in.csv", *OPTIONS, "--output", "out.csv", "--require-placed", "--json")
    assert "Warning: in.csv: The column align is not applied" in result.stderr
    row = run_all(job={"buffers": "in.csv", "memories": MEMORIES})["job"]
    assert (row["cost"], len(row["warnings"])) == (11_536, 1)
    assert json.loads(result.stdout) == read("job/allocation.json")
    assert Path("out.csv").read_bytes() == Path("results/job/placed.csv").read_bytes()
    assert "psram" in Path("results/report.html").read_text()
    call("check", "out.csv", *OPTIONS)
    call("check", "in.csv", "results/job/allocation.json", *OPTIONS)
    assert "range: " in call("check", "out.csv", "--memory", "sram=256", *OPTIONS[2:], code=1).stdout
    assert "out.csv: The column memory is not applied" in call("check", "in.csv", "out.csv", code=1).stderr


def test_the_report_shows_a_spill():
    row = run_all(job={"buffers": "in.csv", "memories": [MEMORIES[0], {"name": "tcm", "capacity": 9}]})["job"]
    assert row["allocation"] == "infeasible"
    assert "Spilling 2 buffers of 1,128 bytes" in Path("results/report.html").read_text()


@pytest.mark.parametrize(("flags", "code"), [((), 0), (("--require-placed",), 1)])
def test_an_old_plan_does_not_outlive_an_infeasible_answer(flags, code):
    call("allocate", "in.csv", "--output", "out.csv")
    result = call("allocate", "in.csv", "--capacity", "1200", "--output", "out.csv", *flags, code=code)
    assert "out.csv held an earlier plan, and was removed" in result.stdout
    assert not Path("out.csv").exists()


@pytest.mark.filterwarnings("ignore:The column")
@pytest.mark.parametrize(
    ("source", "name", "settings"),
    [
        ("in.csv", "out.csv.gz", {"memories": MEMORIES}),
        (lanes_dump(0, elements=4), "out.json", {}),
        (EXAMPLE, "out.tflite", {}),
    ],
    ids=["csv", "dump", "tflite"],
)
def test_an_earlier_plan_is_removed_behind_a_link_that_stays(source, name, settings):
    allocate(source, output=name, **settings)
    Path(f"link-{name}").symlink_to(name)
    too_small = read_buffers(source).problem.ranges[-1][0]
    with pytest.warns(UserWarning, match="held an earlier plan"):
        allocate(source, too_small, time_limit=0, output=f"link-{name}")
    assert Path(f"link-{name}").is_symlink()
    assert not Path(name).exists()


@pytest.mark.filterwarnings("ignore:The column")
@pytest.mark.parametrize(
    ("source", "name", "content"),
    [
        ("in.csv", "notes.docx", b"PK\x03\x04 minutes"),
        ("in.csv", "empty.csv", b""),
        ("in.csv", "unplaced.csv", b"id,lower,upper,size\na,0,1,8\n"),
        ("in.csv", "pins.csv", b"id,lower,upper,size,offset\na,0,1,8,0\nb,0,1,8,\n"),
        ("in.csv", "by_hand.csv", b"id,lower,upper,size,offset\na,0,1,8,0x40\n"),
        ("in.csv", "dump.json", json.dumps(lanes_dump(0)).encode()),
        (EXAMPLE, "original.tflite", EXAMPLE.read_bytes()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_plan_of_ours_is_left_alone(source, name, content):
    Path(name).write_bytes(content)
    assert "was left as it is" in call("allocate", str(source), "--capacity", "16", "--output", name).stdout
    with pytest.warns(UserWarning, match="was left as it is"):
        allocate(source, 16, output=name)
    assert Path(name).read_bytes() == content


@pytest.mark.parametrize("option", ["sram", "=256", "sram=big", "sram=8,speed=2", "sram=8,reserved=4"])
def test_a_bad_memory_option_is_refused(option):
    assert "Error: " in call("allocate", "in.csv", "--memory", option, code=2).stderr


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"memories": MEMORIES, "capacity": 8}, "not both"), ({"memories": MEMORIES[:1] * 2}, "two are named")],
)
def test_bad_memories_are_a_config_error(settings, words):
    with pytest.raises(TilewrightError, match=words):
        prepare(job={"buffers": "in.csv", **settings})
