import shutil
from pathlib import Path

import pytest
from support.projects import EXAMPLES
from support.stages import run_all, run_job

from tilewright import TilewrightError
from tilewright.kinds.table import KINDS
from tilewright.pipeline.gc import collect_garbage

PLACED = {"buffers": str(EXAMPLES / "buffers.csv")}
INFEASIBLE = PLACED | {"capacity": 1}

pytestmark = pytest.mark.usefixtures("here")


def test_a_name_is_ours_only_while_our_file_has_it():
    placed = Path("results/job/placed.csv")
    run_job(PLACED)
    run_job(INFEASIBLE)
    assert not placed.exists()
    placed.write_text("mine")
    run_job(INFEASIBLE)
    with pytest.raises(TilewrightError, match=r"results/job/placed\.csv: would be replaced"):
        run_job(PLACED)
    assert placed.read_text() == "mine"


@pytest.mark.parametrize("lost", ["allocate.receipt.json", "logs", "logs/files.written"])
def test_our_files_go_when_a_receipt_or_the_ledger_is_lost(lost):
    run_job(PLACED)
    Path("results/job", lost).rename("lost")
    run_job(INFEASIBLE)
    assert not Path("results/job/placed.csv").exists()


def test_an_earlier_release_is_known_by_its_logs_where_it_left_no_receipt():
    run_job(PLACED)
    for name in ("logs/files.written", "allocate.receipt.json"):
        Path("results/job", name).unlink()
    Path("results/job/product.npy").write_text("mine")
    run_job(INFEASIBLE)
    assert not Path("results/job/placed.csv").exists()
    assert Path("results/job/product.npy").read_text() == "mine"


def test_a_step_leaves_a_users_summary_and_gc_leaves_what_is_not_a_blob():
    mine = [Path("results/summary.csv"), Path("results/store/chunks/my/notes.txt")]
    mine[1].parent.mkdir(parents=True)
    for path in mine:
        path.write_text("mine")
    with pytest.raises(TilewrightError, match=r"summary\.csv: would be replaced"):
        run_all(job=PLACED)
    shutil.rmtree("results/job")
    collect_garbage(Path("results"), KINDS, dry_run=False)
    assert [path.read_text() for path in mine] == ["mine", "mine"]
