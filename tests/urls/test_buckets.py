"""Inputs, outputs and whole results folders on a real S3 server."""

import gzip
import io
import os
import shutil
import time
from contextlib import suppress
from itertools import product
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from support.matrix_files import npy, npz, safetensors, table
from support.projects import EXAMPLES, artifacts_under
from support.servers import KEY, SECRET
from support.tiles import shrink
from typer.testing import CliRunner

from tilewright import TilewrightError, multiply
from tilewright.commands.app import make_app
from tilewright.errors import VerificationError
from tilewright.kinds.table import KINDS
from tilewright.pipeline import lease
from tilewright.pipeline.audit import audit
from tilewright.pipeline.config.load import parse_jobs
from tilewright.pipeline.copies import with_copied_inputs
from tilewright.pipeline.gc import collect_garbage
from tilewright.pipeline.graph import Graph, Survey
from tilewright.pipeline.planner import Batching, Planner
from tilewright.pipeline.reporting import run_report
from tilewright.pipeline.runner import run_stage
from tilewright.pipeline.workspace import Workspace
from tilewright.urls import client
from tilewright.urls.url import as_path

pytestmark = [pytest.mark.bucket, pytest.mark.usefixtures("files")]

LEFT, RIGHT = (
    np.random.default_rng(seed).integers(-9, 9, shape) for seed, shape in enumerate([(40, 20), (20, 35)])
)
PAIR = {"left": "a.npy", "right": "b.npy", "until": "replay"}


@pytest.fixture
def files(here):
    np.save("a.npy", LEFT)
    np.save("b.npy", RIGHT)
    shutil.copytree(EXAMPLES, here, dirs_exist_ok=True)
    client._client.cache_clear()


def command(words):
    result = CliRunner().invoke(make_app(words.split()[:1]), words.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def run_apart(results, **jobs):
    """Each step has a state folder of its own, and in a bucket the copies of its inputs. Returns the rows."""

    def workspace():
        return Workspace(results, Path("state", os.urandom(8).hex()), KINDS)

    graph, bucket = Graph(parse_jobs({"jobs": jobs}, KINDS, results)), workspace().bucket
    sent = [with_copied_inputs(job, workspace(), bucket) if bucket else job for job in graph.jobs.values()]
    for task in map(Graph(sent).task, jobs):
        with suppress(VerificationError):
            for stage in task.job.stages:
                needs = task.job.needs(stage)
                shards = product(needs.passes if needs.shards > 1 else (), range(needs.shards))
                for later, shard in [*shards, ("", None)]:
                    run_stage(workspace(), task, stage, 2, shard, quiet=True, later=later)
    return {row["job"]: row["status"] for row in run_report(Survey(graph, workspace()))}


def test_every_kind_of_job_gives_the_bytes_of_a_local_run(s3, monkeypatch):
    shrink(monkeypatch)
    Path("device").mkdir()
    command("network network.tflite -o golden")
    shutil.copy("golden/000/output.npy", "device/0.npy")
    jobs = {
        "tiled": PAIR | {"result": "zarr", "shards": 2, "check": "probabilistic"},
        "chain": {"left": {"job": "tiled", "transpose": True}, "right": "a.npy", "arithmetic": "exact"},
        "small": {"left": "left.csv", "right": "right.csv", "export": "hex"},
        "layer": PAIR | {"bias": 3, "requantize": {"scale": 0.1, "dtype": "int8"}, "shards": 2},
        "sparse": PAIR | {"result": "sparse", "shards": 2},
        "sparse_chain": PAIR
        | {"left": {"job": "sparse", "transpose": True}, "right": "a.npy", "result": "sparse"},
        "power": {"matrix": {"job": "small"}, "power": 5, "modulus": 251},
        "network": {"network": "network.tflite", "dumps": "device"},
        "program": {"program": "sum-of-squares.json", "tape": "tape.npy"},
        "model": {"buffers": "model.tflite"},
    }
    rows = run_apart(as_path(f"{s3.url}/results"), **jobs)
    assert rows == run_apart(Path("results"), **jobs) == dict.fromkeys(jobs, "ok")
    copy = s3.download("results", Path("copy"))
    assert artifacts_under(copy) == artifacts_under(Path("results"))
    assert np.array_equal(zarr.open_array(copy / "tiled/product.zarr")[...], LEFT @ RIGHT)
    assert audit(as_path(f"{s3.url}/results"), KINDS) == audit(Path("results"), KINDS)
    assert not s3.tags("results/tiled/logs/unpublished")


def test_a_wrong_claim_is_diagnosed_as_it_is_locally(s3):
    np.save("claim.npy", LEFT[:, 1:] @ RIGHT[1:])
    job = PAIR | {"claimed": "claim.npy", "diff": True}
    assert run_apart(as_path(f"{s3.url}/results"), p=job) == {"p": "failed"}
    run_apart(Path("results"), p=job)
    assert artifacts_under(s3.download("results", Path("copy"))) == artifacts_under(Path("results"))


def test_audit_and_gc_take_a_url_and_a_users_object_stays(s3, monkeypatch):
    shrink(monkeypatch)
    results, job = as_path(f"{s3.url}/results"), PAIR | {"result": "zarr"}
    run_apart(results, p=job)
    first = s3.tags("results/store/tiles").keys()
    np.save("a.npy", LEFT[:16] + 1)
    s3.put("results/p/notes.txt", b"mine")
    run_apart(results, p=job)
    before = s3.tags("results/store/tiles")
    foreseen = collect_garbage(results, KINDS, dry_run=True)
    assert s3.tags("results/store/tiles") == before
    assert collect_garbage(results, KINDS, dry_run=False).bytes == foreseen.bytes
    assert first - s3.tags("results/store/tiles").keys()
    assert not s3.tags("results/store/sent")
    command(f"audit {results}")
    published = s3.download("results/p", Path("copy"))
    assert np.array_equal(zarr.open_array(published / "product.zarr")[...], (LEFT[:16] + 1) @ RIGHT)
    assert (published / "notes.txt").read_text() == "mine"

    # A lost tile is stored again.
    s3.remove(next(iter(s3.tags("results/store/tiles"))))
    assert run_apart(results, p=job) == {"p": "ok"}
    s3.put(chunk := "results/p/product.zarr/c/0/0", s3.get(chunk)[::-1])
    assert f"{s3.url}/{chunk}: does not match its digest." in audit(results, KINDS).problems


@pytest.mark.parametrize("is_tiled", [False, True])
def test_each_matrix_format_is_read_from_a_bucket(s3, monkeypatch, is_tiled):
    if is_tiled:
        shrink(monkeypatch)
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("a", data=LEFT, chunks=(16, 16))
    zarr.create_array("a.zarr", data=LEFT, chunks=(16, 16))
    sources = [
        s3.upload("a.h5"),
        s3.upload("a.zarr"),
        s3.put("a b+é%20#1.npy", npy(np.asfortranarray(LEFT))),
        s3.put("a.npz", npz(a=LEFT)),
        s3.put("a.safetensors", safetensors(a=("I64", LEFT))),
        s3.put("a.csv.gz", gzip.compress(table(LEFT).encode())),
        {"path": s3.put("a.raw", LEFT.astype("i1").tobytes()), "dtype": "int8", "shape": [40, 20]},
    ]
    for source in sources:
        assert np.array_equal(multiply(source, RIGHT).product, LEFT @ RIGHT), source


def test_commands_read_and_write_a_bucket_as_they_do_a_folder(s3):
    inputs = (
        "a.npy b.npy left.csv right.csv model.tflite network.tflite buffers.csv sum-of-squares.json tape.npy"
    )
    for name in inputs.split():
        s3.upload(name)
    for place in (".", s3.url):
        for words in (
            "multiply @/a.npy @/b.npy -o @/out/p.npy",
            "multiply @/a.npy @/b.npy -o @/out/p.zarr",
            "multiply @/left.csv @/right.csv -o @/out/square.npy",
            "multiply @/a.npy @/b.npy --export hex -o @/out/exports",
            "verify @/a.npy @/b.npy @/out/p.zarr --diff @/out/diff.npy",
            "power @/out/square.npy 3 -o @/out/cube.npy",
            "plan @/a.npy @/b.npy",
            "allocate @/model.tflite -o @/out/planned.tflite",
            "allocate @/buffers.csv -o @/out/placed.csv",
            "check @/buffers.csv @/out/placed.csv",
            "network @/network.tflite -o @/out/layers",
            "score @/sum-of-squares.json",
            "execute @/sum-of-squares.json @/tape.npy -o @/out/sent.npy",
            "optimize @/sum-of-squares.json -o @/out/cheaper.json.gz",
        ):
            command(words.replace("@", place))
    assert artifacts_under(s3.download("out", Path("copy"))) == artifacts_under(Path("out"))
    assert np.array_equal(np.load("copy/out/p.npy"), LEFT @ RIGHT)
    assert not list(Path().glob("s3:*")) + list(Path().glob(".*.tilewright"))


def test_an_output_of_several_parts_appears_whole_or_not_at_all(s3):
    column = np.arange(2100).reshape(-1, 1)
    multiply(column, column.T, f"{s3.url}/p.npy", check="probabilistic")
    before = s3.get("p.npy")
    assert np.array_equal(np.load(io.BytesIO(before)), column * column.T)
    with suppress(KeyboardInterrupt), as_path(f"{s3.url}/p.npy").create() as file:
        file.write(bytes(len(before)))
        raise KeyboardInterrupt
    assert s3.get("p.npy") == before


def test_an_output_replaces_neither_an_input_nor_a_folder_of_the_users(s3):
    s3.put("mine.zarr/notes.txt", b"mine")
    left, before = s3.upload("a.npy"), s3.tags()
    for output, said in {
        left: "is also an input",
        f"{s3.url}/mine.zarr": "mine.zarr",
    }.items():
        with pytest.raises(TilewrightError, match=said):
            multiply(left, RIGHT, output)
    assert s3.tags() == before


def test_keys_and_the_endpoint_may_come_from_the_aws_config_file(s3, monkeypatch):
    left = s3.upload("a.npy")
    Path("aws").write_text(
        f"[default]\nendpoint_url={os.environ['AWS_ENDPOINT_URL']}\n"
        f"aws_access_key_id={KEY}\naws_secret_access_key={SECRET}\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", "aws")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"):
        monkeypatch.delenv(name)
    assert client._s3_settings()["endpoint"] == os.environ["WITH_S3"]  # Before any request is made.
    assert np.array_equal(multiply(left, RIGHT).product, LEFT @ RIGHT)


def test_a_worker_gets_one_job_of_a_chain_and_refuses_it_if_its_code_differs(s3, monkeypatch):
    workspace = Workspace(as_path(f"{s3.url}/results"), Path("state"), KINDS)
    jobs = {"first": PAIR, "second": {"left": "a.npy", "right": {"job": "first"}}}
    monkeypatch.setattr(os, "environ", dict(os.environ))
    run = Planner(parse_jobs({"jobs": jobs}, KINDS, workspace.results), workspace)
    run.send(["second"], Batching([], []))
    worker = Planner.receive(workspace)
    worker.require_same_code(["second"])
    assert worker.jobs["second"].paths["left"].read_bytes() == Path("a.npy").read_bytes()
    monkeypatch.setattr("tilewright.pipeline.graph.code_digest", lambda *names: "other")
    with pytest.raises(TilewrightError, match="different versions"):
        worker.require_same_code(["second"])


def test_a_lease_has_one_holder_until_it_is_closed_or_lapses(s3, monkeypatch):
    place = as_path(f"{s3.url}/results/store/run.id")
    first, second, third = (lease.Lease(place) for _ in range(3))
    assert first.take()
    assert not second.take()
    first.close()
    monkeypatch.setattr(lease.Lease, "_keep", lambda self: None)  # As if it were killed.
    assert second.take()
    assert not third.take()
    later = time.time() + lease.LEASE_SECONDS
    monkeypatch.setattr(lease, "time", type("Clock", (), {"time": lambda: later}))
    assert third.take()
    assert not place.swap(b"", None)
    assert not place.swap(b"", '"an earlier tag"')
