import re
from pathlib import Path

import numpy as np
import pytest
from support.stages import prepare
from support.tiles import run_sharded

from tilewright import multiply, plan
from tilewright.errors import TilewrightError
from tilewright.gemm.kernel.multiply import Multiplier

X = {"fill": "sequence", "shape": [200_000, 500_000]}
GENOTYPES = {
    "left": X,
    "right": X | {"transpose": True},
    "check": "probabilistic",
    "memory": "8GiB",
}


def traffic():
    return np.array(re.findall(r"[rw]char: (\d+)", Path("/proc/self/io").read_text()), int)


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="the kernel counts no reads and writes")
@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ((2600, 1500, 2100), np.int8, {"check": "probabilistic", "shards": 3, "result": "zarr"}),
        ((2100, 2100, None), np.int16, {"check": "probabilistic", "memory": "16MiB"}),
        ((2100, 1100, 2100), np.int8, {"memory": "24MiB", "shards": 2}),
        ((1500, 1400, 1300), np.int32, {}),
    ],
)
def test_its_figures_are_those_of_a_real_run(here, monkeypatch, shape, dtype, options):
    rows, depth, columns = shape
    limits, chance = np.iinfo(dtype), np.random.default_rng(0)
    np.save("a.npy", chance.integers(limits.min, limits.max, (rows, depth), dtype))
    np.save("b.npy", chance.integers(limits.min, limits.max, (depth, columns or 1), dtype))
    job = {"left": "a.npy", "right": "b.npy" if columns else {"path": "a.npy", "transpose": True}, **options}
    cost = plan(
        **{key: value for key, value in job.items() if key != "result"},
        output=f"c.{job.get('result', 'npy')}",
        threads=1,
    )
    assert sorted(path.name for path in Path().iterdir()) == ["a.npy", "b.npy"]

    multiply([[1]], [[1]])  # Imports are no part of the cost.
    volumes, multiply_parts = [], Multiplier._share

    def counted(self, a, b, sums, **options):
        volumes.append(sums.size * a.values.shape[-1])
        multiply_parts(self, a, b, sums, **options)

    monkeypatch.setattr(Multiplier, "_share", counted)
    before = traffic()
    run_sharded(job | {"until": "replay"}, threads=1)
    read, written = traffic() - before
    files = sum(path.is_file() for folder in ("results", "state") for path in Path(folder).rglob("*"))
    assert cost.multiply_adds == sum(volumes)
    assert (cost.bytes_read, cost.bytes_written, cost.files) == pytest.approx((read, written, files), rel=0.2)


def test_a_product_for_a_cluster_reads_little_and_needs_few_files(here):
    cost = plan(**GENOTYPES, output="c.zarr", shards=100, threads=8)
    assert 10**16 <= cost.multiply_adds < 1.05 * 10**16
    assert cost.bytes_read < 3 * 10**12
    assert cost.files < 100_000
    assert cost.shard_memory_bytes == (8192 + 512) << 20
    _, [task] = prepare(job=GENOTYPES | {"shards": "auto"})
    assert {task.job.needs(stage).shards for stage in ("manifest", "gemm", "replay")} == {
        cost.suggested_shards
    }
    assert cost.suggested_shards > 1


def test_a_thin_product_is_sharded_for_its_size():
    column = {"fill": "sequence", "shape": [1_000_000, 2]}
    cost = plan(column, column | {"transpose": True}, "c.zarr", memory="8GiB")
    assert cost.suggested_shards == 5


def test_text_and_mistakes(here, monkeypatch):
    Path("a.csv").write_text("x,y\n1,2\n3,4\n5,6\n")
    assert plan("a.csv", [[1], [2]], modulus=7).shape == (3, 2, 1)
    with pytest.raises(TilewrightError, match="as many columns"):
        plan("a.csv", "a.csv")
    monkeypatch.setattr("tilewright.kinds.product.estimate.SMALL_FILE_BYTES", 5)
    with pytest.raises(TilewrightError, match="shape: "):
        plan("a.csv", [[1], [2]])
    with pytest.raises(TilewrightError, match="`auto`, or a whole number"):
        plan([[1]], [[1]], shards="many")


def test_a_misspelt_output_is_not_priced_as_another():
    with pytest.raises(TilewrightError, match=r"c\.zar: cannot be written in that format"):
        plan(**GENOTYPES, output="c.zar")
