"""What users stored with a release still opens."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from support.projects import Project, artifacts_under
from support.stages import read, run_all

from tilewright.kinds.table import KINDS
from tilewright.pipeline.audit import audit
from tilewright.pipeline.gc import collect_garbage

RESULTS = Path("results")
SAME_BYTES = (".npy", ".hex", ".raw", "product.csv", "image.json")


@pytest.mark.parametrize(
    "archive", sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda path: path.name
)
def test_a_released_folder_audits_and_reruns_from_its_checkpoints(here, archive):
    with tarfile.open(archive) as packed:
        packed.extractall(filter="data")
    assert audit(RESULTS, KINDS).problems == []
    # Whatever this frees, the rerun below must not miss it.
    collect_garbage(RESULTS, KINDS, dry_run=False)
    released, released_rows = artifacts_under(RESULTS), read("summary.json")["jobs"]
    fields = {
        name: json.loads((RESULTS / name).read_bytes()).keys() for name in released if name.endswith(".json")
    }
    roots = {Path(name).parent: read(name)["output_root"] for name in released if name.endswith("/gemm.json")}

    rows = run_all(**yaml.safe_load(Path("config/config.yaml").read_text())["jobs"])
    now = artifacts_under(RESULTS)
    assert now.keys() >= released.keys()
    assert [name for name in released if name.endswith(SAME_BYTES) and now[name] != released[name]] == []
    assert np.array_equal(np.load("results/grid/product.npy"), np.load("a.npy") @ np.load("b.npy"))
    for job, root in roots.items():
        metrics = read(f"{job}/logs/gemm.metrics.json")
        assert (read(f"{job}/gemm.json")["output_root"], metrics["blocks_computed"]) == (root, 0)
    for name, keys in fields.items():
        assert keys <= read(name).keys(), name
    for old in released_rows:
        figures = old.keys() - {"verdict", "warnings", "reason"}
        assert {key: rows[old["job"]][key] for key in figures} == {key: old[key] for key in figures}
    assert audit(RESULTS, KINDS).problems == []


def test_snakemake_takes_a_released_folders_files_for_its_own(here):
    with tarfile.open(Path(__file__).with_name("1.tar.xz")) as packed:
        packed.extractall(filter="data")
    project = Project(here)
    project.configure(placed={"buffers": "buffers.csv", "capacity": 1})
    project.run()
    assert not (RESULTS / "placed/placed.csv").exists()
    assert audit(RESULTS, KINDS).problems == []
