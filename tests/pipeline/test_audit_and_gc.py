import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.projects import EXAMPLES, artifacts_under, random_matrix
from support.stages import read, run_all, run_job

from tilewright.kinds.table import KINDS
from tilewright.pipeline.audit import audit
from tilewright.pipeline.digests import digest_file
from tilewright.pipeline.gc import collect_garbage
from tilewright.pipeline.receipts import json_bytes, load_receipt

RESULTS = Path("results")
PRODUCT = {"left": "a.npy", "right": {"fill": "identity", "shape": [4, 4]}}


@pytest.fixture(autouse=True)
def operand(here):
    np.save("a.npy", random_matrix(1, 4, 4))


def reseal(folder, stage, name):
    """Make a receipt vouch for a file as it now is."""
    receipt = load_receipt(folder, stage)
    forged = replace(receipt, wrote=receipt.wrote | {name: digest_file(folder / name)})
    (folder / f"{stage}.receipt.json").write_bytes(json_bytes(forged.document()))


def test_every_change_to_any_artifact_is_found():
    run_all(p=PRODUCT | {"schedule": "striped"}, m={"buffers": str(EXAMPLES / "buffers.csv")})
    shutil.rmtree(RESULTS / "store")
    assert audit(RESULTS, KINDS).problems == []
    for name in artifacts_under(RESULTS):
        path = RESULTS / name
        content = path.read_bytes()
        # No digest covers what a page says was measured.
        middle = len(content.partition(b"<!--measured-->")[0]) // 2
        path.write_bytes(content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :])
        assert any(name in problem for problem in audit(RESULTS, KINDS).problems), name
        path.unlink()
        assert audit(RESULTS, KINDS).problems, name
        path.write_bytes(content)


def test_a_resealed_receipt_hides_neither_other_values_nor_a_broken_schema():
    run_job(PRODUCT | {"until": "replay"})
    np.save("results/job/product.npy", random_matrix(2, 4, 4))
    reseal(RESULTS / "job", "replay", "product.npy")
    assert audit(RESULTS, KINDS).problems == [
        "results/job/product.npy: does not hold the values that replay verified."
    ]
    Path("results/job/replay.json").write_text(json.dumps(read("job/replay.json") | {"extra": 1}))
    reseal(RESULTS / "job", "replay", "replay.json")
    assert "breaks the replay schema" in audit(RESULTS, KINDS).problems[0]


def test_a_stage_from_another_run_breaks_the_chain():
    run_all(a={"buffers": str(EXAMPLES / "buffers.csv")}, b=PRODUCT | {"until": "manifest"})
    for name in ("allocate.receipt.json", "allocation.json", "placed.csv"):
        shutil.copy(RESULTS / "a" / name, RESULTS / "b")
    assert audit(RESULTS, KINDS).problems[0] == "results/b/manifest.receipt.json: does not match its digest."


def test_gc_frees_only_what_no_result_needs():
    def stored():
        return set(RESULTS.glob("store/*/*/*"))

    job = PRODUCT | {"until": "replay"}
    run_job(job)
    np.save("a.npy", random_matrix(3, 4, 4))
    run_job(job)
    before = stored()
    planned = collect_garbage(RESULTS, KINDS, dry_run=True)
    assert stored() == before
    freed = collect_garbage(RESULTS, KINDS, dry_run=False)
    # The first left matrix, which was also its product: a chunk, a manifest and a checkpoint.
    assert planned.files == freed.files == len(before - stored()) == 3

    run_job(job, ["gemm", "replay"])
    assert read("job/logs/gemm.metrics.json")["blocks_computed"] == 0
    assert "restoring" not in "".join(log.read_text() for log in RESULTS.glob("job/logs/*.log"))
    shutil.rmtree(RESULTS / "job")
    collect_garbage(RESULTS, KINDS, dry_run=False)
    assert stored() == set()


@pytest.mark.parametrize("damage", [b"", b"[1]", b'{"output_root": 5, "checkpoints": 7}', b"\xff{"])
def test_gc_loses_nothing_to_a_damaged_record(damage):
    run_job(PRODUCT | {"until": "replay"})
    Path("results/job/gemm.json").write_bytes(damage)
    assert collect_garbage(RESULTS, KINDS, dry_run=False).files == 0
