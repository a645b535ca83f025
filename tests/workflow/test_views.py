import csv

import numpy as np
import pytest
from support.projects import random_matrix, small_lists, wait_until

pytestmark = pytest.mark.slow


def summary(project):
    project.run("--summary")
    lines = [line for line in project.output.splitlines() if "\t" in line]
    return {row["output_file"]: row for row in csv.DictReader(lines, delimiter="\t")}


def test_snakemake_shows_inputs_results_and_reasons(project):
    small_lists(project / "lists", 8)
    project.configure(p={"left": "a.npy", "right": "b.npy", "until": "replay"}, m={"buffers": "lists/*.csv"})
    project.run("--until", "gemm")
    assert "unfinished  40×40×40 computed and unchecked" in project.output
    project.run()
    project.run("--list-changes", "params")
    assert "results/" not in project.output

    np.save(project / "a.npy", random_matrix(7, 40, 40))
    (project / "results/m-3/placed.csv").unlink()
    project.run("--dry-run")
    assert project.output.count("reason: the content of a.npy changed") == 3
    assert "reason: job m-3: results/m-3/placed.csv is missing" in project.output
    assert "forced" not in project.output.lower()
    shown = {
        file: (row["input-file(s)"], row["status"], row["plan"]) for file, row in summary(project).items()
    }
    assert shown["results/p/product.npy"] == ("a.npy,b.npy", "the content of a.npy changed", "update pending")
    assert shown["results/m-3/placed.csv"] == ("lists/3.csv", "missing", "update pending")
    assert shown["results/m-4/placed.csv"] == ("lists/4.csv", "ok", "no update")
    project.run("--filegraph")
    assert ">a.npy<" in project.output
    assert ">results/p/product.npy<" in project.output


def test_a_zarr_result_has_one_row_and_a_cluster_does_not_hash_a_huge_input(project):
    project.configure(p={"left": "a.npy", "right": "b.npy", "result": "zarr", "until": "replay"})
    project.run()
    rows = {file: row["status"] for file, row in summary(project).items() if "product" in file}
    assert rows == {"results/p/product.zarr": "ok"}
    np.lib.format.open_memmap(project / "a.npy", "w+", np.int8, (2**27, 40))  # A hole of 5 GiB.
    remembered = set(project.folder.glob(".snakemake/tilewright/digests/*"))
    submit = "--cluster-generic-submit-cmd=sh -c 'touch submitted; sleep 600'"
    with project.started("--executor=cluster-generic", "--jobs=1", submit):
        wait_until((project / "submitted").exists)
    log = max(project.folder.glob(".snakemake/log/*.log")).read_text()
    assert "reason: a.npy may have changed, and is too large to hash on this host" in log
    assert set(project.folder.glob(".snakemake/tilewright/digests/*")) == remembered
    (project / "a.npy").unlink()


def test_the_shards_of_a_stopped_run_count_only_for_the_same_work(project):
    def shards_planned(**changes):
        project.configure(p={"left": "a.npy", "right": "b.npy", "until": "replay", "shards": 2} | changes)
        project.run("--dry-run")
        return project.output.count("rule gemm_shard:")

    assert shards_planned() == 2
    project.run("results/p/logs/gemm.0.done", "--notemp")
    assert shards_planned() == 1
    assert shards_planned(memory="32MiB") == 2
    assert shards_planned(shards=3) == 3
