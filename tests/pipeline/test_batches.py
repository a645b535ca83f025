import os
from pathlib import Path

from tilewright.pipeline.batches import work_through
from tilewright.progress import no_progress


def test_a_process_that_dies_takes_one_item_with_it(here):
    def work(item):
        if item in (3, 4, 5):
            os._exit(9)
        Path(str(item)).touch(exist_ok=False)

    work_through(range(20), work, 2, lambda: None, no_progress)
    assert {int(path.name) for path in here.iterdir()} == set(range(20)) - {3, 4, 5}
