"""Workflows that import this one as a module."""

import sys

import numpy as np
import pytest
from support.projects import CHECKOUT, random_matrix, small_lists

pytestmark = pytest.mark.slow


def test_a_host_workflow_feeds_two_imports_and_reads_their_results(project):
    (project / "host.yaml").write_text("tiles: {jobs: {m: {buffers: made/list.csv, capacity: 0100000}}}")
    (project / "Snakefile").write_text("""
import tilewright

configfile: "host.yaml"

rule all:
    input: "copy.npy", "tiles/results/m/placed.csv"

module products:
    snakefile: tilewright.snakefile()
    config: {"jobs": {"p": {"left": "made/left.npy", "right": "b.npy", "until": "replay"}}}
    replace_prefix: {"results/": "out/"}

use rule * from products as products_*

module tiles:
    snakefile: tilewright.snakefile()
    config: config["tiles"]
    prefix: "tiles"

use rule * from tiles as tiles_*

rule make:
    input: "a.npy", "buffers.csv"
    output: "made/left.npy", "made/list.csv"
    shell: "cp {input[0]} {output[0]}; cp {input[1]} {output[1]}"

rule use:
    input: "out/p/product.npy"
    output: "copy.npy"
    shell: "cp {input} {output}"

onstart:
    products.onstart()
    tiles.onstart()
""")
    project.command = [sys.executable, "-m", "snakemake"]
    for seed in (4, 5):
        np.save(project / "a.npy", random_matrix(seed, 40, 40))
        project.run()
        assert np.array_equal(
            np.load(project / "copy.npy"), np.load(project / "a.npy") @ np.load(project / "b.npy")
        )
        assert project.output.count("Warning for p:") == 1
    assert project.read(project / "tiles/results/m/allocation.json")["capacity"] == 100_000
    project.run()
    assert "Nothing to be done" in project.output
    assert not (project / "results").exists()


def test_import_as_a_module(project):
    (project / "Snakefile").write_text(f"""
module tilewright:
    snakefile: {str(CHECKOUT / "Snakefile")!r}
    config: {{"jobs": {{"model": {{"buffers": "buffers.csv"}}}}, "samples": 3}}
    prefix: "inner"

use rule * from tilewright as tilewright_*

onstart:
    tilewright.onstart()

onerror:
    tilewright.onerror()
""")
    project.command = [sys.executable, "-m", "snakemake"]
    project.run()
    placed = project / "inner/results/model/placed.csv"
    original = placed.read_bytes()
    project.run()
    assert "Nothing to be done" in project.output
    placed.write_text("edited")
    project.run()
    assert placed.read_bytes() == original
    (project / "buffers.csv").write_text("broken")
    project.run(ok=False)
    assert "model failed at allocate" in project.output
    assert not (project / "results").exists()


def test_a_host_without_hooks_feeds_and_reads_batches(project):
    """`second` reads what `first` wrote, by way of the host, so the two cannot share a batch."""
    small_lists(project / "lists", 8)
    (project / "Snakefile").write_text("""
import tilewright

rule all:
    input: "copy.csv", "out/second-0/placed.csv"

module tiles:
    snakefile: tilewright.snakefile()
    config:
        {"jobs": {"first": {"buffers": "lists/*.csv", "capacity": 20}}
         | {f"second-{n}": {"buffers": f"made/{n}.csv"} for n in range(8)}}
    replace_prefix: {"results/": "out/"}

use rule * from tiles as tiles_*

rule make:
    input: "out/first-1/placed.csv"
    output: directory("made")
    shell: "mkdir made; for n in 0 1 2 3 4 5 6 7; do cut -d, -f1-4 {input} > made/$n.csv; done"

rule copy:
    input: "out/first-2/placed.csv", "note.txt"
    output: "copy.csv"
    shell: "cat {input} > {output}"
""")
    project.command = [sys.executable, "-m", "snakemake"]
    (project / "note.txt").write_text("old")
    project.run()

    # A batch that runs for one job's sake must not hide that the reader of another is outdated.
    (project / "note.txt").write_text("new")
    (project / "lists/1.csv").write_text("id,lower,upper,size\na,0,2,17\n")
    (project / "lists/5.csv").write_text("id,lower,upper,size\na,0,2,21\n")
    project.run()
    assert (project / "copy.csv").read_text().endswith("new")
    assert project.read(project / "out/second-0/allocation.json")["height"] == 17
    assert "Warning for first-5: infeasible" in project.output
    assert project.output.count("localrule tiles_batch") == 2

    # Nor does it rerun a reader that is current.
    copied = (project / "copy.csv").stat().st_mtime_ns
    (project / "out/first-3/placed.csv").unlink()
    project.run("all", "out/first-3/placed.csv")
    assert (project / "out/first-3/placed.csv").exists()
    assert (project / "copy.csv").stat().st_mtime_ns == copied


def test_imports_feed_each_other_and_a_failed_host_rule_leaves_no_old_result(project):
    (project / "Snakefile").write_text("""
import tilewright

rule all:
    input: "one/results/report.html", "two/results/report.html"

module one:
    snakefile: tilewright.snakefile()
    config: {"jobs": {"a": {"buffers": "made.csv"}, "c": {"buffers": "two/results/b/placed.csv"}}}
    prefix: "one"

use rule * from one as one_*

module two:
    snakefile: tilewright.snakefile()
    config: {"jobs": {"b": {"buffers": "one/results/a/placed.csv"}}}
    prefix: "two"

use rule * from two as two_*

rule make:
    input: "source.csv"
    output: "made.csv"
    shell: "grep , {input} > {output}"

onstart:
    one.onstart()
    two.onstart()

onerror:
    one.onerror()
    two.onerror()
""")
    project.command = [sys.executable, "-m", "snakemake"]
    for size in (5, 7):
        (project / "source.csv").write_text(f"id,lower,upper,size\na,0,2,{size}\n")
        project.run()
        assert project.read(project / "one/results/c/allocation.json")["height"] == size
    (project / "source.csv").write_text("broken")
    project.run(ok=False)
    assert "It needs made.csv" in project.output
    assert not list(project.folder.glob("*/results/*/placed.csv"))
