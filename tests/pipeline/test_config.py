import random
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from tilewright.errors import TilewrightError
from tilewright.formats.units import MIB
from tilewright.kinds.table import KINDS
from tilewright.pipeline.config.files import read_config
from tilewright.pipeline.config.load import ConfigError, load_jobs
from tilewright.pipeline.layout import bundle_root
from tilewright.schemas import load_schema


@pytest.fixture(autouse=True)
def files(here):
    for name in ("config", "tiles", "other"):
        Path(name).mkdir()
    for name in (
        "a.npy",
        "b[1].csv",
        "tiles/t2.json",
        "tiles/t10.json.gz",
        "tiles/it's 3.json",
        "other/t2.json",
    ):
        Path(name).touch()


def load(text):
    Path("config/config.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
    return load_jobs({}, KINDS)


def test_defaults_and_sizes():
    model, product = load("jobs: {p: {left: a.npy, right: a.npy}, m: {buffers: a.npy, capacity: 1.5 MiB}}")
    assert (product.settings.memory, product.settings.schedule, product.settings.shards) == (
        512 * MIB,
        "grid",
        1,
    )
    assert (model.settings.capacity, model.settings.time_limit) == (1_572_864, 20)
    assert list(model.stages) == ["manifest", "allocate"]


def test_stages_follow_claimed_and_until():
    [job] = load("jobs: {p: {left: a.npy, right: a.npy, claimed: a.npy, until: replay}}")
    assert list(job.stages) == ["manifest", "replay"]


def test_numbers_that_arrive_as_text():
    [job] = load_jobs(
        {"jobs": {"m": {"mlp": {"width": "48", "rate": "1e-3", "stream_queries": "False"}}}}, KINDS
    )
    assert (job.config["mlp"]["width"], job.config["mlp"]["rate"], job.config["mlp"]["stream_queries"]) == (
        48,
        0.001,
        False,
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_configs_as_windows_saves_them(encoding):
    [job] = load("jobs:\r\n  größe: {mlp: {}}\r\n".encode(encoding))
    assert job.name == "größe"


def test_a_config_that_is_not_unicode_gets_a_warning(caplog):
    assert load("jobs: {größe: {buffers: a.npy}}".encode("cp1252"))[0].name == "größe"
    assert "config/config.yaml: is not Unicode" in caplog.text


def test_anchors_and_merges_are_not_repeats():
    jobs = load("jobs:\n  a: &base {buffers: a.npy, capacity: 1}\n  b: {<<: *base, capacity: 2}")
    assert [job.settings.capacity for job in jobs] == [1, 2]


def test_all_mistakes_are_reported_at_once():
    with pytest.raises(ConfigError) as caught:
        load("""
jobs:
  gram: {left: a.npy, right: gone.npy, memroy: 1MiB}
  twice: {mlp: {width: 1, width: 2}}
  ../up: {mlp: {}}
  Store: {mlp: {}}
  001: {mlp: {}}
  sized: {buffers: a.npy, capacity: lots, time_limit: .nan}
  upper: {Left: a.npy, right: {fill: sequence}}
  tight: {mlp: {width:8}}
  empty:
  vague: {speed: 3}
  deep: {mlp: {optimiser: sgd, batch: 7}, labels: a.npy}
  swept: {mlp: {}, sweep: {mlp.widht: [1, 2]}}
  none: {buffers: "nowhere/*.json"}
  laned: {left: a.npy, right: a.npy, lanes: 2, until: never}
job: 1
""")
    expected = [
        "job twice, key mlp.width: given twice",
        "key job: unknown key. Did you mean `jobs`?",
        "job gram, key memroy: unknown key. Did you mean `memory`?",
        "job gram, key right: there is no file gone.npy",
        "job ../up: a job's name becomes a folder",
        "job Store: results/Store is reserved",
        "job 1: YAML did not read this name as text",
        "job sized, key capacity: 'lots' is not valid",
        "job sized, key time_limit: 'nan' is not valid",
        "job upper, key Left: unknown key. Did you mean `left`?",
        "job upper, key left: missing",
        "job upper, key right.shape: missing",
        "job tight, key mlp.width:8: unknown key. Put a space after `width:`.",
        "job empty: has no settings",
        "job vague: does not say what to do",
        "job deep, key mlp.optimiser: unknown key. Did you mean `optimizer`?",
        "job deep, key mlp.batch: 7 does not divide",
        "job deep, key tape: missing",
        "job swept, key mlp.widht: unknown key. Did you mean `width`?",
        "job none, key buffers: no file matches",
        "job laned, key lanes: the grid schedule",
        "job laned, key until: 'never' is not valid",
    ]
    assert len(caught.value.mistakes) == len(expected)
    for start in expected:
        assert any(mistake.startswith(start) for mistake in caught.value.mistakes), start


def test_a_sweep_makes_a_job_for_each_combination():
    jobs = load("jobs: {net: {mlp: {rate: 0.1}, sweep: {mlp.width: [48, 32], mlp.epochs: [75, 100]}}}")
    assert [
        (job.name, job.config["mlp"]["epochs"], job.config["mlp"]["width"], job.config["mlp"]["rate"])
        for job in jobs
    ] == [
        (f"net-mlp.epochs={epochs}-mlp.width={width}", epochs, width, 0.1)
        for epochs in (75, 100)
        for width in (32, 48)
    ]
    assert jobs[0].swept == {"mlp.epochs": 75, "mlp.width": 32}


def test_a_glob_makes_a_job_for_each_file():
    jobs = load("jobs: {chip: {buffers: 'tiles/*'}, literal: {buffers: 'b[1].csv'}}")
    assert [job.name for job in jobs] == ["chip-it_s 3", "chip-t2", "chip-t10", "literal"]
    assert jobs[2].paths == {"buffers": Path("tiles/t10.json.gz")}


@pytest.mark.parametrize(
    "jobs",
    [
        "{chip: {buffers: '*/t2.json'}}",
        "{chip: {buffers: 'tiles/*'}, chip-t2: {mlp: {}}}",
        "{net: {mlp: {}, sweep: {mlp.width: [2, 2]}}}",
        "{net: {mlp: {}}, NET: {mlp: {}}}",
    ],
)
def test_colliding_names(jobs):
    with pytest.raises(ConfigError, match="is also taken"):
        load(f"jobs: {jobs}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("jobs:\n\ta: 1", "line 2, column 1"),
        ("", "holds no settings"),
        ("jobs:", "lists no jobs"),
        ('{"jobs": {"a": 1, "a": 2}}', "appears twice"),
        ("jobs: " + "[" * 100_000, "nesting depth"),
        ("jobs: &loop {a: *loop}", "aliases expand"),
        ("jobs: {a: {mlp: {}, sweep: {mlp.seed: [2024-01-01]}}}", "is not valid"),
    ],
    ids=lambda text: text[:20],
)
def test_unusable_files(text, message):
    with pytest.raises(TilewrightError, match=message):
        load(text)


def test_any_config_gives_jobs_or_our_own_error():
    generator = random.Random(4)
    sample = """jobs:
  p: {left: {path: a.npy, dtype: int8, shape: [2, 2]}, right: {fill: identity, shape: [2, 2]}, memory: 64MiB}
  m: {mlp: {width: 2, batch: 5}, tape: a.npy, sweep: {mlp.rate: [0.1, 0.2], until: [score]}}
  b: {buffers: tiles/*, capacity: 12}
"""
    patches = [
        "",
        " ",
        "[",
        "]",
        "{",
        ": ",
        ",",
        "null",
        "-1",
        "1e999",
        "!!set ",
        "? ",
        "&a ",
        "*a",
        "\\0",
        "²",
        ".",
    ]
    outcomes = set()
    for _ in range(1000):
        at = generator.randrange(len(sample))
        try:
            outcomes.add(
                type(load(sample[:at] + generator.choice(patches) + sample[at + generator.randint(0, 6) :]))
            )
        except TilewrightError as error:
            outcomes.add(type(error))
    assert outcomes == {list, ConfigError, TilewrightError}


def test_the_demo_runs_only_without_jobs():
    assert {"stream", "adam", "tile92"} < {job.name for job in load_jobs({}, KINDS)}
    assert [job.name for job in load_jobs({"jobs": {"mine": {"mlp": {}}}}, KINDS)] == ["mine"]


@pytest.mark.parametrize("name", ["config.yaml", "starter.yaml"])
def test_bundled_configs_meet_the_schema(name):
    config = yaml.safe_load((bundle_root() / "config" / name).read_text())
    assert Draft202012Validator(load_schema("config")).is_valid(config)


@pytest.mark.parametrize("name", ["008", "1e3"])
def test_a_name_that_looks_like_a_number(name):
    text = f"jobs:\n  {name}: {{left: a.npy, right: a.npy, memory: 2e7}}\n"
    text += f"  b: {{left: {{job: {name}}}, right: a.npy}}"
    Path("numbers.yaml").write_text(text)
    for config in (read_config(Path("numbers.yaml"))[0], yaml.safe_load(text)):
        jobs = {job.name: job for job in load_jobs(config, KINDS, [Path("numbers.yaml")])}
        assert (jobs[name].settings.memory, jobs["b"].edges["left"].job) == (20_000_000, name)


def test_numbers_are_decimal():
    jobs = load("""jobs:
      m: {buffers: a.npy, capacity: 0100000, time_limit: 1e1}
      p: {left: a.npy, right: a.npy, memory: 1e9}
      s: {mlp: {}, sweep: {mlp.seed: [007, 008, 010, 0x20]}}
    """)
    assert (jobs[0].settings.capacity, jobs[0].settings.time_limit, jobs[1].settings.memory) == (
        100_000,
        10,
        10**9,
    )
    assert [job.config["mlp"]["seed"] for job in jobs[2:]] == [7, 8, 10, 32]
    with pytest.raises(ConfigError, match="'1:30' is not valid"):
        load("jobs: {m: {buffers: a.npy, time_limit: 1:30}}")


def test_numbers_are_decimal_in_a_file_that_snakemake_read_and_config_still_overrides():
    text = "jobs: {m: {buffers: a.npy, capacity: 0100, time_limit: 010}}"
    Path("mine.yaml").write_text(text)
    config = yaml.safe_load(text)
    config["jobs"]["m"]["time_limit"] = "1e2"
    [job] = load_jobs(config, KINDS, [Path("mine.yaml")])
    assert (job.settings.capacity, job.settings.time_limit) == (100, 100)


def test_config_on_the_command_line_says_that_it_replaces_the_file():
    load("jobs: {m: {buffers: a.npy}}")
    with pytest.raises(ConfigError, match=r"replaces the config file's jobs.*`--configfile config/"):
        load_jobs({"jobs": {"m": {"capacity": "12"}}}, KINDS)


def test_what_is_too_large_is_refused_before_any_job_is_looked_at():
    with pytest.raises(ConfigError, match="200,001 jobs"):
        load_jobs({"jobs": {f"j{number}": None for number in range(200_001)}}, KINDS)
    wide = {"mlp": {}, "sweep": {"mlp.seed": list(range(60_000))}}
    with pytest.raises(ConfigError, match="120,000 jobs"):
        load_jobs({"jobs": {"a": wide, "b": wide}}, KINDS)
    with pytest.raises(ConfigError, match=r"job net: mlp.* width"):
        load("jobs: {net: {mlp: {width: 100000000}}}")


def test_names_in_any_script():
    for stem in ("कल", "काल", "कील"):
        Path(f"other/{stem}.csv").touch()
    names = {job.name for job in load("jobs: {हिंदी: {buffers: other/*.csv}}")}
    assert names == {"हिंदी-कल", "हिंदी-काल", "हिंदी-कील"}
