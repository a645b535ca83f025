"""Each of the adapter's uses of Snakemake's internals, asked of the real Snakemake."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tilewright.pipeline.adapter.watch import _name_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("here")]

PROBE = """
import atexit, json, logging, pathlib
from tilewright.pipeline.adapter.internals import Snakemake
from tilewright.pipeline.adapter.watch import Watch

adapter, found = Snakemake(workflow, rules), {}
atexit.register(lambda: pathlib.Path("found.json").write_text(json.dumps(found)))
adapter.after_success(lambda: found.update(succeeded=True))
adapter.pass_to_jobs("HOME")
if os.environ.get("STOP_AT"):
    adapter.before_file_operations(lambda: os.path.exists(os.environ["STOP_AT"]) and os._exit(1))
watch = Watch(lambda: found.update(nothing_to_do=True))
found["filters_terminal"] = "SHOW" in os.environ or adapter.filter_terminal(watch)

class Views:
    reason = lambda self, file: "it is Tuesday" if file == "results/made" else None
    has_changed = lambda self, file, change: change == "input"
    files = lambda self, outputs: (["source.csv"], ["result.csv"])
    summary = lambda self, row: [row, row | {"output_file": "result.csv", "input-file(s)": "source.csv"}]

if os.environ.get("SHOW"):
    adapter.show(Views())

def probe(wildcards):
    if "SHOW" in os.environ:
        return []
    for name in (
        "is_module results_prefix host_has_a_target is_main_process is_deleting has_default_output runs_jobs "
        "stops_early waits_for_jobs is_on_cluster limits_threads"
    ).split():
        found[name] = getattr(adapter, name)
    found["config_files"] = [path.name for path in adapter.config_files]
    found["forced_files"] = sorted(adapter.forced_files)
    found["is_forced_rule"] = [name for name in ("make", "folder", "absent") if adapter.is_forced_rule(name)]
    found["is_target"] = adapter.is_target("results/made")
    outputs = ("f.1", "results/made")
    found["writers"] = [adapter.job_that_writes(name, only) for name in outputs for only in (False, True)]
    if os.environ.get("FORCE"):
        adapter.force(adapter.results_prefix + "made")
    return []

rule make:
    input: probe
    output: "results/made"
    log: "results/job/logs/make.log"
    shell: "echo >> runs; touch {output}; test -z ${{FAIL:-}}"

rule folder:
    output: directory("f.{n}")

onstart:
    watch.start()

onerror:
    watch.explain_failed_steps(())

onsuccess:
    found["steps"] = [watch.display.done, watch.display.total, len(watch.display.running)]
"""
PLAIN_RUN = {
    "filters_terminal": True,
    "is_module": False,
    "results_prefix": "results/",
    "host_has_a_target": False,
    "is_main_process": True,
    "is_deleting": False,
    "has_default_output": True,
    "runs_jobs": True,
    "stops_early": False,
    "waits_for_jobs": True,
    "is_on_cluster": False,
    "limits_threads": False,
    "config_files": [],
    "forced_files": [],
    "is_forced_rule": [],
    "is_target": False,
    "writers": [["folder", ["n", "1"]], ["folder", ["n", "1"]], ["make"], None],
    "succeeded": True,
}


def answers(*options, env=(), snakefile="probe.smk"):
    Path("probe.smk").write_text(PROBE)
    command = ["env", *env, sys.executable, "-m", "snakemake", "-s", snakefile, "--cores=1", *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    return json.loads(Path("found.json").read_text()), done.stderr + done.stdout


def differences(*options, **more):
    return {key: value for key, value in answers(*options, **more)[0].items() if PLAIN_RUN.get(key) != value}


def test_running_forcing_and_failing():
    found, output = answers()
    assert found == PLAIN_RUN | {"steps": [1, 1, 0]}
    assert "Running 1 step." in output
    assert "localrule" not in output
    assert differences() == {"nothing_to_do": True}
    found, output = answers(env=["FORCE=1", "FAIL=1"])
    assert Path("runs").read_text() == "\n\n"
    assert "succeeded" not in found
    assert "make failed. See results/job/logs/make.log." in output
    assert "CalledProcessError" not in output


def test_options():
    Path("a.yaml").write_text("a: 1")
    options = "-n results/made --max-threads=1 --until make --forcerun make f.2 --configfile a.yaml"
    assert differences(*options.split()) == {
        "has_default_output": False,
        "runs_jobs": False,
        "stops_early": True,
        "limits_threads": True,
        "config_files": ["a.yaml"],
        "forced_files": ["f.2"],
        "is_forced_rule": ["make"],
        "is_target": True,
    }
    assert differences("--delete-all-output") == {"is_deleting": True, "runs_jobs": False}


def test_a_job_on_a_cluster():
    found = answers("--mode=remote", "--allowed-rules", "make")[0]
    assert found.items() >= {"is_main_process": False, "is_on_cluster": True, "stops_early": True}.items()
    assert differences("--immediate-submit", "--notemp", "--dry-run")["waits_for_jobs"] is False


def test_a_check_precedes_each_removal_of_an_output():
    made = Path("results/made")
    answers()
    made.write_text("of a later run")
    answers(env=["FORCE=1", "STOP_AT=results/made"])
    assert made.read_text() == "of a later run"
    Path("runs").unlink()
    answers(env=["FORCE=1", "FAIL=1", "STOP_AT=runs"])
    assert Path("runs").exists()
    assert made.exists()


def test_a_declared_variable_reaches_a_job():
    submit = "--cluster-generic-submit-cmd=sh -c 'cp $0 job; false'"
    answers("--executor=cluster-generic", "--jobs=1", submit)
    assert "export HOME=" in Path("job").read_text()


def test_views():
    def shown(*options):
        return answers(*options, env=["SHOW=1"])[1]

    assert "reason: it is Tuesday" in shown("-n")
    answers()
    assert shown("--list-changes", "params").strip() == "Building DAG of jobs..."
    assert "results/made" in shown("--list-changes", "input")
    assert shown("--summary").endswith("\tmake\tresults/job/logs/make.log\tok\tno update\tsource.csv\n")
    assert re.search(r">source\.csv<.*>result\.csv<", shown("--filegraph"), re.DOTALL)


def test_a_module():
    Path("a.yaml").write_text("a: 1")
    Path("host.smk").write_text(
        'configfile: "a.yaml"\nrule all:\n  input: "inner/results/made"\n'
        'module probe:\n  snakefile: "probe.smk"\n  prefix: "inner"\nuse rule * from probe as probe_*\n'
    )
    found = answers("--forcerun", "probe_make", snakefile="host.smk")[0]
    wanted = {
        "is_module": True,
        "results_prefix": "inner/results/",
        "host_has_a_target": True,
        "succeeded": True,
    }
    assert found.items() >= (wanted | {"config_files": ["a.yaml"], "is_forced_rule": ["make"]}).items()


def test_a_stage_without_a_rule_of_its_own_is_shown_by_its_name():
    assert _name_of({"rule_name": "other_stage", "wildcards": {"job": "a", "stage": "power"}}) == "a power"
