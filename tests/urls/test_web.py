"""Inputs on a web server, and requests that fail."""

import gzip
import re
import ssl
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import zarr
from bed_reader import to_bed
from support.matrix_files import npy
from support.servers import KEY, SECRET, WebServer, gcs_account
from support.stages import prepare, run_all, run_job
from support.tiles import shrink, steps_of
from typer.testing import CliRunner

from tilewright import TilewrightError, multiply, plan
from tilewright.commands.app import make_app
from tilewright.formats.matrices.matrix import peek, peek_shape
from tilewright.formats.matrices.source import MatrixSource
from tilewright.pipeline import digests
from tilewright.pipeline.config.load import ConfigError
from tilewright.pipeline.graph import Graph, Survey
from tilewright.urls import client, url

LEFT, RIGHT = (
    np.random.default_rng(seed).integers(-9, 9, shape) for seed, shape in enumerate([(64, 32), (32, 5)])
)


@pytest.fixture
def web(here, monkeypatch):
    monkeypatch.setattr(client, "_RETRIES", 2)
    client._client.cache_clear()
    np.save("right.npy", RIGHT)
    with WebServer().running() as server:
        yield server
    client._client.cache_clear()


@pytest.fixture
def large(monkeypatch):
    """LEFT counts as a large file."""
    shrink(monkeypatch)
    monkeypatch.setattr(url, "_MOST_WHOLE_BYTES", 1000)
    monkeypatch.setattr(digests, "_MOST_HASHED_URL_BYTES", 1000)


def is_current(job):
    workspace, tasks = prepare(job=job)
    return Survey(Graph.of_tasks(tasks), workspace).is_finished("job")


def test_each_shard_reads_only_its_part_of_a_large_input(web):
    left = np.random.default_rng(1).integers(0, 3, (32768, 1024), np.int8)
    np.save("right.npy", right := np.random.default_rng(2).integers(-9, 9, (1024, 2), np.int8))
    job = {"left": web.url("left.npy", npy(left)), "right": "right.npy", "shards": 2, "until": "replay"}
    read = {}
    for step, run in steps_of(job):
        web.sent.clear()
        run()
        read[step] = sum(web.sent) / left.nbytes
    assert np.array_equal(np.load("results/job/product.npy"), left.astype(np.float32) @ right)
    shares = [read.pop(("manifest", shard, "")) for shard in range(2)]
    assert 0.5 <= min(shares) <= max(shares) < 0.6
    assert max(read.values()) < 0.05  # Headers.
    web.sent.clear()
    assert plan(job["left"], "right.npy").multiply_adds >= left.size * 2
    assert is_current(job)
    assert sum(web.sent) < 0.1 * left.nbytes


def test_a_request_serves_a_row_of_many_tiles(web, monkeypatch):
    monkeypatch.setattr(url, "_MOST_WHOLE_BYTES", 1000)
    left = np.random.default_rng(1).integers(0, 3, (260, 16400), np.int8)
    right = np.random.default_rng(2).integers(-9, 9, (16400, 1), np.int8)
    product = multiply(web.url("left.npy", npy(left)), right, memory="16MiB", threads=1).product
    assert np.array_equal(product, left.astype(np.float32) @ right)
    assert len(web.sent) < 4 * len(left)  # It is 33 tiles wide.


@pytest.mark.parametrize("has_tags", [True, False])
def test_new_content_of_the_same_size_and_date_is_noticed(web, large, has_tags):
    web.has_tags = has_tags
    for left in (LEFT, -LEFT):
        job = {"left": web.url("left.npy", npy(left)), "right": "right.npy", "until": "replay"}
        assert not is_current(job)
        run_job(job)
        assert is_current(job)
        assert np.array_equal(np.load("results/job/product.npy"), left @ RIGHT)


@pytest.mark.parametrize("has_tags", [True, False])
def test_an_input_that_changes_between_two_ranges_gives_no_product(web, large, has_tags):
    def change(request, asked):
        if asked and int(asked[1]) > len(tall) // 2:
            web.url("left.npy", npy(-left))

    tall = npy(left := np.tile(LEFT, (16, 1)))

    web.has_tags, web.fault = has_tags, change
    with pytest.raises(TilewrightError, match=r"left\.npy: changed while"):
        multiply(web.url("left.npy", tall), "right.npy", "out.npy", threads=1)
    assert not Path("out.npy").exists()


@pytest.mark.parametrize("fault", [503, "cut"])
def test_a_failed_request_is_tried_again(web, fault):
    faults = [fault] * 2
    web.fault = lambda request, asked: faults.pop() if request.command == "GET" and faults else None
    left = web.url("a table.npy.gz", gzip.compress(npy(LEFT))).replace(" ", "%20")
    assert np.array_equal(multiply(left, "right.npy").product, LEFT @ RIGHT)
    assert not faults


@pytest.mark.parametrize(
    ("status", "said"),
    [
        (503, r"cannot be read \(503 Service Unavailable, after 3 tries\)"),
        (403, r"cannot be read \(403 Forbidden\)\. Check the credentials"),
        (404, r"there is no file .*Check the URL"),
    ],
)
def test_a_request_that_keeps_failing_is_named_without_the_keys(web, monkeypatch, status, said):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{web.host}")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "dummy-token")
    web.fault = lambda request, asked: status
    result = CliRunner().invoke(make_app(["multiply"]), ["multiply", "s3://bucket/a.npy", "right.npy"])
    assert result.exit_code == 2
    assert "s3://bucket/a.npy" in result.output
    assert re.search(said, " ".join(result.output.split()))
    assert not re.search(f"{KEY}|{SECRET}|dummy-token", result.output)


def test_a_refusal_in_a_job_reaches_its_log_without_the_keys(web, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{web.host}")
    web.url("bucket/a.npy", npy(LEFT))
    web.fault = lambda request, asked: (
        400 if request.command == "GET" and Path("results/job").exists() else None
    )
    with pytest.raises(TilewrightError, match=r"s3://bucket/a\.npy: cannot be read \(400"):
        run_job({"left": "s3://bucket/a.npy", "right": "right.npy"})
    written = "".join(path.read_text() for path in Path("results/job/logs").iterdir())
    assert "400 Bad Request" in written
    assert KEY not in written


def test_a_failed_chunk_of_a_zarr_array_is_named_without_the_keys(web, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{web.host}")
    zarr.create_array("a.zarr", data=LEFT)
    for file in filter(Path.is_file, Path("a.zarr").rglob("*")):
        web.url(f"bucket/{file}", file.read_bytes())
    # Hashing has read the chunk before the step's log begins.
    web.fault = lambda request, asked: (
        403 if "/c/" in request.path and any(Path().glob("*/*/*/*.log")) else None
    )
    with pytest.raises(TilewrightError, match=r"^s3://bucket/a\.zarr: cannot be read \(403 Forbidden\)"):
        multiply("s3://bucket/a.zarr", "right.npy", "out.npy")


def test_a_failed_request_is_not_taken_for_a_file_without_a_header(web):
    source = MatrixSource(web.url("left.npy", npy(LEFT)))
    web.fault = lambda request, asked: 400
    for look in (peek, peek_shape):
        with pytest.raises(TilewrightError, match="400"):
            look(source)


def test_a_failed_output_is_named_and_its_product_is_kept(web, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{web.host}")
    web.fault = lambda request, asked: 404 if request.command == "PUT" else None
    with pytest.raises(TilewrightError, match="there is no bucket absent"):
        multiply(LEFT, RIGHT, "s3://absent/p.npy")
    assert any(Path().glob(".p.npy.*.tilewright/store/checkpoints/*"))


def test_a_server_that_is_down_outdates_nothing(web):
    job = {"left": web.url("left.npy", npy(LEFT)), "right": "right.npy", "until": "replay"}
    run_all(job=job)
    workspace, tasks = prepare(job=job)
    web.fault = lambda request, asked: 500
    with pytest.raises(TilewrightError, match="500"):
        Survey(Graph.of_tasks(tasks), workspace).is_finished("job")


def test_only_a_large_input_needs_ranges(web, monkeypatch):
    web.serves_ranges, left = False, web.url("left.npy", npy(LEFT))
    assert np.array_equal(multiply(left, "right.npy").product, LEFT @ RIGHT)
    monkeypatch.setattr(url, "_MOST_WHOLE_BYTES", 1000)
    with pytest.raises(TilewrightError, match="does not serve ranges"):
        multiply(web.url("tall.npy", npy(np.tile(LEFT, (16, 1)))), "right.npy")


@pytest.mark.parametrize(
    ("address", "said"),
    [
        ("https://me:hidden@127.0.0.1:1/a.npy", "has a user or a query"),
        ("https://127.0.0.1:1/a.npy?signature=hidden", "has a user or a query"),
        ("s3://me:hid/den@bucket/a.npy", "has a user or a query"),
        ("ftp://127.0.0.1:1/a.npy", "Use s3://, gs:// or https://"),
    ],
)
def test_a_url_that_cannot_be_used_is_refused_without_its_secret(here, address, said):
    with pytest.raises(ConfigError, match=said) as refusal:
        prepare(job={"left": address, "right": address})
    assert "hid" not in str(refusal.value)


def test_https_needs_a_trusted_certificate(here, monkeypatch):
    request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out own.pem -subj /CN=test"
    uses = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    subprocess.run(["openssl", *request.split(), *uses.split()], check=True, capture_output=True)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain("own.pem", "key.pem")
    monkeypatch.setattr(client, "_RETRIES", 0)
    server = WebServer()
    server.socket = context.wrap_socket(server.socket, server_side=True)
    with server.running():
        left = server.url("left.npy", npy(LEFT), "https")
        with pytest.raises(TilewrightError, match="certificate is not trusted"):
            multiply(left, RIGHT)
        monkeypatch.setenv("SSL_CERT_FILE", "own.pem")
        client._client.cache_clear()
        assert np.array_equal(multiply(left, RIGHT).product, LEFT @ RIGHT)


def test_gcs_is_read_and_written(web, monkeypatch):
    monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", gcs_account(f"http://{web.host}"))
    web.url("bucket/in/left.npy", npy(LEFT))
    multiply("gs://bucket/in/left.npy", "right.npy", "gs://bucket/out/product.npy")
    assert web.files["/bucket/out/product.npy"] == npy((LEFT @ RIGHT).astype("<i4"))


def test_a_missing_extra_is_named(web, monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore.store", None)
    with pytest.raises(TilewrightError, match=r"tilewright\[cloud\]"):
        multiply(web.url("left.npy", npy(LEFT)), "right.npy")


def test_genotypes_and_matlab_variables(web, large):
    to_bed("g.bed", genotypes := (LEFT % 3).astype(np.int8))
    scipy.io.savemat("m.mat", {"a": scipy.sparse.csc_array(RIGHT)})
    urls = [web.url(name, Path(name).read_bytes()) for name in ("g.bed", "m.mat", "g.fam", "g.bim")]
    assert np.array_equal(multiply(*urls[:2]).product, genotypes @ RIGHT)
