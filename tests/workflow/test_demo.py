import hashlib
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support.projects import CHECKOUT, Project, random_matrix

from tilewright.kinds.table import KINDS
from tilewright.pipeline.audit import audit


def test_the_demo_derives_the_published_values(tmp_path):
    demo = Project(tmp_path, [sys.executable, "-m", "tilewright", "run"])
    demo.run()
    rows = demo.summary()
    assert {row["status"] for row in rows.values()} == {"ok"}

    image = hashlib.sha256((demo / "results/stream/image.json").read_bytes()).hexdigest()
    assert image == "7f929d844081a35c02ec7d58bacde73895ac535c86846905022d281e8bc10587"
    stream = rows["stream"]
    assert stream["output_root"] == "4691a345a8818af410da311bc4d79131dcd093ff47384e71d4832ca08fed638c"
    assert (stream["verified"], stream["overflow"], stream["execution"]) == (True, "none", "matched")
    assert (rows["adam"]["energy_fj"], rows["adam"]["cycles"]) == (185_228_620_462, 1_798_760_521)
    assert (rows["tile92"]["allocation"], rows["tile92"]["shortfall_bytes"]) == ("infeasible", 8272)

    assert demo.product("small-product").tolist() == [[-8, 48], [7, 90]]
    assert demo.product("small-chain").tolist() == [[400, 3936], [574, 8436]]
    assert rows["small-network"]["multiply_adds"] == 144 * 16 * (27 + 9 + 16) + 144 * 10
    assert (rows["many-cores"]["cores"], rows["many-cores"]["execution"]) == (16, "matched")
    assert set(demo.read("two-memories/allocation.json")["memories"]) == {"sram", "psram"}
    assert np.load(demo / "results/small-program/output.npy").view("f4").tolist() == [30]
    assert re.search("infeasible +8,272 bytes short", demo.output)
    assert audit(demo / "results", KINDS).problems == []
    assert "results/stream/product.npy" in demo.output
    assert len(demo.output.splitlines()) <= 40
    assert "localrule replay" in next(demo.folder.glob(".snakemake/log/*.log")).read_text()
    assert demo.run() == set()
    assert "results/stream/product.npy" in demo.output


@pytest.mark.slow
def test_a_config_of_ones_own(project, shared):
    left, right = random_matrix(3, 600, 600), random_matrix(4, 600, 600)
    np.save(project / 'left "matrix".npy', left)
    np.save(project / "it's $(right).npy", right)
    spatial = shared / "spatial/reference"
    project.configure(
        mine={"left": 'left "matrix".npy', "right": "it's $(right).npy"},
        adam={"program": str(spatial / "programs/seed-adam-w32-e100-k8.program.json.gz")},
        model={"buffers": str(shared / "tile/reference/minimalloc/input.12.csv"), "capacity": 12},
        roomy={"buffers": str(CHECKOUT / "config/tile-92.json"), "capacity": 957440},
    )
    (project / "config/config.yaml").rename(project / "mine.yaml")
    project.run("--configfile", "mine.yaml")

    rows = project.summary()
    assert list(rows) == ["adam", "mine", "model", "roomy"]
    assert np.array_equal(project.product("mine"), left @ right)
    assert (rows["mine"]["execution"], rows["mine"]["overflow"]) == ("matched", "possible")
    assert "Warning for mine:" in project.output
    assert rows["model"]["allocation"] == rows["roomy"]["allocation"] == "placed"
    published = project.read(spatial / "seed-score.json")
    starred = {
        "histograms_computed",
        "initialization_proof_visits",
        "time_to_score_seconds",
        "software",
        "source_sha256",
    }
    assert project.read("adam/score.json") == {key: published[key] for key in published.keys() - starred}
    assert project.run("--configfile", "mine.yaml") == set()


@pytest.mark.slow
def test_snakemakes_own_options(project, tmp_path):
    project.configure(gram={"left": "a.npy", "right": "b.npy", "until": "replay", "shards": 2})
    project.run("--dry-run")
    assert "gemm_shard" in project.output
    assert not (project / "results").exists()

    elsewhere = Project(tmp_path / "elsewhere")
    shutil.copy(project / "config/config.yaml", elsewhere / "mine.yaml")
    elsewhere.run("--directory", project.folder, "--configfile", "mine.yaml")
    assert project.summary()["gram"]["verified"]
    project.run("--dag")
    assert "digraph" in project.output
    assert "replay" in project.output
    project.run("--report", "snakemake.html")
    assert "summary.csv" in (project / "snakemake.html").read_text()
    assert project.run("-p", "--forcerun", "replay") == {"gram/replay", "gram/replay.0", "gram/replay.1"}
    assert "localrule replay_shard" in project.output


def test_config_mistakes_stop_the_run_before_any_job(project):
    text = "jobs:\r\n  ok: {mlp: {}}\r\n  bad: {buffers: gone.csv, capcity: 1, until: a, until: b}\r\n"
    (project / "windows.yaml").write_bytes(text.encode("utf-16"))
    project.command = [sys.executable, "-m", "tilewright", "run"]
    assert project.run("--configfile", "windows.yaml", ok=False) == set()
    for expected in ("Did you mean `capacity`?", "there is no file gone.csv", "key until: given twice"):
        assert expected in project.output


@pytest.mark.slow
def test_the_rules_pass_snakemakes_lint(project):
    lint = subprocess.run([*project.command, "--lint"], cwd=project.folder, capture_output=True, text=True)
    findings = {line.strip() for line in lint.stderr.splitlines() if line.lstrip().startswith("* ")}
    assert findings == {"* Specify a conda environment or container for each rule.:"}
