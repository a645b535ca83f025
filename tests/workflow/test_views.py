import csv

import numpy as np
from support.projects import random_matrix, small_lists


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
