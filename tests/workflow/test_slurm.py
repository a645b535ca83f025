import os
import re
import shutil

import pytest
from support.projects import CHECKOUT, Project, small_lists

pytestmark = pytest.mark.slow

# The test cluster has no accounting, and nobody else to be polite to.
TEST_CLUSTER = [
    *("--profile", CHECKOUT / "profiles/slurm"),
    *("--slurm-no-account", "--slurm-status-command", "squeue"),
    *("--slurm-init-seconds-before-status-checks", "1", "--seconds-between-status-checks", "1"),
]


@pytest.fixture
def on_slurm(project):
    if not (shutil.which("slurmctld") and os.geteuid() == 0):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs root and Debian's slurm-wlm")
    cluster = Project(project.folder.with_name("on the cluster"))
    shutil.copytree(project.folder, cluster.folder, dirs_exist_ok=True)
    cluster.command = [CHECKOUT / "scripts/with-slurm", *cluster.command, *TEST_CLUSTER]
    cluster.cores = []  # They would cap every rule.
    return cluster


def test_a_cluster_gives_the_bytes_of_a_local_run(project, on_slurm):
    product = {
        "left": {"fill": "sequence", "shape": [1500, 700]},
        "right": {"fill": "sequence", "shape": [700, 1500]},
    }
    product |= {"memory": "16MiB", "until": "replay"}
    others = {
        "program": {"program": "sum-of-squares.json", "tape": "tape.npy"},
        "tile": {"buffers": "tile*.json", "sweep": {"capacity": [957440]}},
    }
    for place, shards in ((project, 1), (on_slurm, 2)):
        shutil.copy(CHECKOUT / "config/tile-92.json", place / "tile 92.json")
        place.configure(product=product | {"shards": shards}, **others)
        place.run()
    assert on_slurm.output.count("has been submitted with SLURM jobid") == 9
    assert on_slurm.artifacts() == project.artifacts()


def test_a_job_that_slurm_kills_is_retried_and_resumes(on_slurm):
    square = {"fill": "sequence", "shape": [6000, 6000]}
    on_slurm.configure(p={"left": square, "right": square, "memory": "16MiB", "until": "gemm"})
    # Slurm's shortest time limit is a minute. Cancelling sends the same signals without the wait.
    (on_slurm / "kill-once").write_text("""
        (until ls results/store/checkpoints/*/*.note &> /dev/null; do sleep 0.05; done; scancel --me) &
        exec "$@"
    """)
    on_slurm.command[1:1] = ["bash", "kill-once"]
    on_slurm.run()
    assert on_slurm.output.count("has been submitted with SLURM jobid") == 4  # Two store the inputs.
    metrics = on_slurm.read("p/logs/gemm.metrics.json")
    assert metrics["blocks_reused"] > 0
    assert metrics["blocks_computed"] > 0


def test_a_product_survives_the_death_of_a_node(project, on_slurm):
    square = {"fill": "sequence", "shape": [5000, 5000]}
    job = {"left": square, "right": square, "memory": "16MiB", "check": "probabilistic", "until": "gemm"}
    project.configure(p=job)
    project.run()
    on_slurm.configure(p=job | {"shards": 3})
    (on_slurm / "kill-a-node").write_text("""
        trap "squeue --states all --format %T@%N@%k" EXIT
        (
            until [ -n "$(find results/store/checkpoints -type f 2> /dev/null)" ]; do sleep 0.05; done
            kill -9 $(cat /etc/slurm/$(squeue --noheader --states running --format %N | head -n 1).power)
        ) &
        "$@"
    """)
    on_slurm.command[1:1] = ["bash", "kill-a-node"]
    on_slurm.run("--set-threads", "gemm_shard=16")  # A node for each shard.
    assert on_slurm.output.count("NODE_FAIL@") == 1
    assert len(set(re.findall(r"COMPLETED@(n\d)@\S*gemm", on_slurm.output))) == 2
    assert on_slurm.artifacts() == project.artifacts()


def test_a_queued_job_of_a_killed_run_changes_nothing(on_slurm):
    on_slurm.configure(p={"left": "a.npy", "right": "b.npy", "until": "replay"})
    (on_slurm / "outlive").write_text("""
        set -e
        list() { find results -type f -printf '%p %s %C@\\n' | sort; }
        scontrol update PartitionName=all State=DOWN
        "$@" &
        until [ -n "$(squeue --noheader)" ]; do sleep 0.1; done
        kill -9 $!
        "${@:1:5}" --cores 2
        list > before
        scontrol update PartitionName=all State=UP
        while [ -n "$(squeue --noheader)" ]; do sleep 0.1; done
        list > after
    """)
    on_slurm.command[1:1] = ["bash", "outlive"]
    on_slurm.run()
    assert "gemm.receipt.json" in (on_slurm / "before").read_text()
    assert (on_slurm / "after").read_text() == (on_slurm / "before").read_text()
    [log] = on_slurm.folder.glob(".snakemake/slurm_logs/**/*.log")
    assert "a later one has taken over" in log.read_text()


def test_rules_get_their_cores_and_a_refused_submission_is_explained(on_slurm):
    small_lists(on_slurm / "lists", 8)
    product = {"left": "a.npy", "right": "b.npy"}
    tall = {"fill": "sequence", "shape": [64, 40]}
    on_slurm.configure(
        grid=product | {"until": "replay"},
        striped={"left": tall, "right": "b.npy"} | {"schedule": "striped", "lanes": 16, "until": "gemm"},
        greedy=product | {"memory": "100GiB", "until": "gemm"},
        t={"buffers": "lists/*.csv"},
    )
    (on_slurm / "lists/0.csv").write_text("broken")
    (on_slurm / "list-jobs").write_text('trap "squeue --states all --format %k=%C" EXIT; "$@"')
    on_slurm.command[1:1] = ["bash", "list-jobs"]
    on_slurm.run("--set-threads", "replay=16", "--retries", "0", ok=False)
    for request in ("gemm_wildcards_grid=8", "replay_wildcards_grid=16", "gemm_wildcards_striped=16"):
        assert request in on_slurm.output
    assert {job for job, row in on_slurm.summary().items() if row["status"] != "ok"} == {"greedy", "t-0"}
    assert "greedy gemm failed" in on_slurm.output
    assert "sbatch: error" in on_slurm.output

    small_lists(on_slurm / "others", 8)
    on_slurm.configure(t={"buffers": "others/*.csv"})
    assert on_slurm.run("--forcerun", "allocate") == {"t-0/manifest", *(f"t-{n}/allocate" for n in range(8))}
