import hashlib
import json
import random
import re
import subprocess
import sys

import pytest

from tilewright import schemas
from tilewright.errors import TilewrightError
from tilewright.formats.units import GIB, MIB
from tilewright.gemm.mfenx.plan import striped_plan
from tilewright.gemm.plan import make_plan
from tilewright.store.expression import Expression
from tilewright.store.tensors import Tensor


def plan_for(shape, memory, schedule="grid", *settings, chunk_bytes=MIB, **options):
    """A plan needs no values, so these operands have none."""
    left, right = (
        Tensor((rows, columns), chunk_bytes, ["0" * 64] * -(-4 * rows * columns // chunk_bytes), None)
        for rows, columns in (shape[:2], shape[1:])
    )
    return (make_plan if schedule == "grid" else striped_plan)(
        Expression.of(left, right), memory, *settings, **options
    )


def least_budget(*arguments):
    with pytest.raises(TilewrightError, match=r"Set `memory: \d+MiB` or more") as caught:
        plan_for(*arguments)
    return int(re.search(r"at least (\d+) bytes", str(caught.value))[1])


@pytest.mark.parametrize(
    "shape",
    [
        (1, 1, 1),
        (3, 56, 5_242_880),
        (1, 2**32, 1),
        (1, 1, 10**9),
        (10**9, 1, 1),
        (64, 2**26, 64),
        (50_000, 1, 50_000),
        (20_001, 19_999, 20_003),
    ],
)
def test_any_shape_fits_16_mib(shape):
    plan = plan_for(shape, 16 * MIB)
    assert plan.certified_peak_bytes <= 16 * MIB
    schemas.validate("plan", plan.document(), "plan.json")


def test_blocks_cover_the_product_once_within_the_budget():
    choose = random.Random(3)
    for _ in range(30):
        shape = rows, depth, columns = [int(2 ** choose.uniform(0, 14)) for _ in range(3)]
        memory = choose.choice([16 * MIB, 16 * MIB + 1, 50_000_000, 512 * MIB, 64 * GIB])
        plan = plan_for(shape, memory)
        blocks = set(plan.tiling.blocks())
        assert len(blocks) == plan.block_count
        assert sum(block.volume for block in blocks) == rows * depth * columns
        assert plan.tiling.memory_bytes + plan.workspace_bytes < plan.certified_peak_bytes <= memory


@pytest.mark.parametrize("memory", [16 * MIB, 64 * MIB, 512 * MIB, 64 * GIB])
def test_blocks_are_short_and_a_row_is_in_few_of_them(memory):
    bands, _, _ = plan_for((4096, 4096, 4096), memory).tiling.counts
    assert bands >= 8
    for shape in [(16384, 16384, 16384), (64, 2**26, 64), (1, 2**32, 1)]:
        plan = plan_for(shape, memory)
        assert next(plan.tiling.blocks()).volume <= 2**38
        assert plan.bytes_read_bound / plan.block_count <= 8 * GIB


def test_bands_are_full_width_where_chunks_hold_whole_rows():
    assert plan_for((8192, 8192, 8192), 64 * MIB).tiling.block_columns == 8192


@pytest.mark.parametrize(
    ("shape", "settings"),
    [((5, 5, 5), ["grid"]), ((3, 56, 2**20), ["striped", 2]), ((100_000, 900, 900), ["striped", 1])],
)
def test_a_small_budget_is_refused_with_the_least_that_would_do(shape, settings):
    least = least_budget(shape, MIB, *settings)
    assert plan_for(shape, least, *settings).certified_peak_bytes <= least
    assert least_budget(shape, least - 1, *settings) == least


def test_the_limits_that_upstream_reports():
    assert -(-least_budget((3, 56, 2**20), MIB, "striped", 2) // MIB) == 33
    assert least_budget((3, 56, 5_242_880), 64 * MIB, "striped", 2) > 64 * MIB
    assert plan_for((64, 64, 64), 64 * MIB, "striped", 8).block_count == 8
    assert least_budget((64, 64, 64), 64 * MIB, "striped", 9) > 64 * MIB
    assert plan_for((16384, 16384, 16384), 64 * MIB, "striped", 2).block_count == 100


@pytest.mark.parametrize(
    ("shape", "settings", "options", "message"),
    [
        ((3, 0, 3), ["grid"], {}, "at least one row"),
        ((3, 3, 3), ["striped", 4], {}, "from 1 to 3"),
        ((99, 3, 3), ["striped", 65], {}, "from 1 to 64"),
        ((3, 3, 3), ["striped", 0], {}, "from 1 to 3"),
        ((5, 3, 2), ["striped", 4], {}, "`lanes: 3`"),
        ((3, 3, 3), ["striped"], {"io_bytes": MIB - 1}, "I/O size"),
        ((3, 3, 3), ["striped"], {"io_bytes": 16 * MIB + 1}, "I/O size"),
        ((2**16 + 1, 1, 2**16), ["striped"], {}, "allows 16384"),
        ((1, 16385, 1), ["striped"], {"chunk_bytes": 4}, "allows 16384"),
    ],
)
def test_bad_settings_are_refused(shape, settings, options, message):
    with pytest.raises(TilewrightError, match=message):
        plan_for(shape, GIB, *settings, **options)


def test_planning_loads_no_compiler():
    code = "import sys, tilewright.gemm.plan; assert not {'llvmlite', 'numba'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("shape", "memory", "schedule", "digest"),
    [
        ((1, 1, 1), 512, "grid", "a5d1b5b52a9cd68f"),
        ((8192, 8192, 8192), 64, "grid", "f3fe82ef7a926083"),
        ((5940, 2767, 102), 16, "grid", "9739a2ac220067f7"),
        ((64, 33554432, 64), 16, "grid", "4458dcd8ef705ca0"),
        ((300, 200, 70000), 16, "grid", "44e72d0122e07b54"),
        ((3, 56, 1048576), 64, "striped", "ea4aacf5d8a19810"),
    ],
)
def test_int32_plans_and_keys_are_those_of_the_first_release(shape, memory, schedule, digest):
    """If these change, the checkpoints in people's stores are of no more use."""
    plan = plan_for(shape, memory * MIB, schedule)
    assert hashlib.sha256(json.dumps([plan.document(), plan.keys]).encode()).hexdigest()[:16] == digest
