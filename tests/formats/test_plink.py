import gzip
from pathlib import Path

import numpy as np
import pytest
from bed_reader import to_bed
from support.matrix_files import VALUES, npy
from support.stages import prepare
from support.stages import read as read_artifact
from support.tiles import run_sharded, shrink

import tilewright
from tilewright.errors import TilewrightError
from tilewright.formats.matrices.reading import Reading
from tilewright.pipeline.graph import Graph, Survey

pytestmark = pytest.mark.usefixtures("here")

BED = Path("g.bed")
ABSENT = -127


def saved(samples, variants, values=(0, 1, 2, ABSENT), **options):
    genotypes = np.random.default_rng(samples).choice(values, (samples, variants)).astype(np.int8)
    to_bed(BED, genotypes, **options)
    return genotypes.astype(int)


def test_a_file_that_plink_wrote(read):
    """By PLINK 1.90b6.26, with the counts that its `--recode A` gave."""
    BED.write_bytes(bytes.fromhex("6c1b01 f803 ce02 ed00"))
    Path("g.fam").write_text("".join(f"f {name} 0 0 1 1\r\n" for name in "abcde") + "\n")
    Path("g.bim").write_text("1\tx\t0\t1\tA\tC\n1\ty\t0\t2\tG\tT\n1\tz\t0\t3\tT\tC")
    assert read(BED, missing=-1) == [[2, 1, -1], [1, 0, 0], [0, 2, 1], [0, 0, 0], [0, 1, 2]]
    assert not read.notes
    with pytest.raises(TilewrightError, match=r"g.bed, row 0, column 2 .*is missing. Set `missing`"):
        read(BED, transpose=True)


@pytest.mark.parametrize("major", ["SNP", "individual"])
@pytest.mark.parametrize("shape", [(1, 1), (4, 9), (7, 2), (30, 21)])
def test_files_that_bed_reader_wrote(read, monkeypatch, shape, major):
    monkeypatch.setattr(Reading, "piece_elements", 13)
    genotypes = saved(*shape, major=major)
    assert read(BED, missing=ABSENT, memory=1024) == genotypes.tolist()
    assert read(BED, missing=300, transpose=True) == np.where(genotypes < 0, 300, genotypes).T.tolist()
    assert not read.notes
    assert saved(*shape, (0, 1, 2), major=major).tolist() == read(BED)


def test_shards_tile_it_and_its_companions_are_part_of_it(monkeypatch):
    shrink(monkeypatch)
    genotypes = saved(71, 90).clip(0)
    source = {"path": "g.bed", "missing": 0}
    job = {"left": source, "right": source | {"transpose": True}, "shards": 2, "until": "replay"}
    run_sharded(job)
    assert "tiles" in read_artifact("job/manifest.json")["inputs"]["left"]
    assert np.array_equal(np.load("results/job/product.npy"), genotypes @ genotypes.T)

    def is_current():
        workspace, tasks = prepare(job=job)
        return Survey(Graph.of_tasks(tasks), workspace).is_finished("job")

    assert is_current()
    Path("g.fam").write_text("f a 0 0 1 1\n" * 70)
    assert not is_current()
    result = tilewright.multiply(job["left"], job["right"])
    assert np.array_equal(result.product, genotypes[:70] @ genotypes[:70].T)
    assert "genotypes after those of the last sample" in result.warnings[0]

    genotypes[50, 67] = ABSENT
    to_bed(BED, genotypes.astype(np.int8))
    with pytest.raises(TilewrightError, match="row 50, column 67"):
        tilewright.multiply(BED, {"path": BED, "transpose": True})


def test_refusals(read):
    saved(9, 5)
    data = BED.read_bytes()
    for content, name, message in [
        (data[:-1], "g.bed", "has 17 bytes, but the 9 samples and 5 variants .* take 18"),
        (data + b"\0", "g.bed", "has 19 bytes"),
        (data, "other.bed", "needs other.fam"),
        (data, "g.data", "whose name ends in .bed"),
        (gzip.compress(data), "g.bed.gz", "only an uncompressed one"),
        (b"\x6c\x1b\x10\5\0\0\0", "g.pgen", "plink2 --make-bed"),
        (npy(VALUES), "m.npy", "Remove `missing`"),
    ]:
        with pytest.raises(TilewrightError, match=message):
            read(content, name, missing=0)
    assert read(data[:4], "m.raw", dtype="int8", shape=[2, 2])[0] == [0x6C, 0x1B]
