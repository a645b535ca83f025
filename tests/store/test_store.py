import json
import os
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.products import flip_bit, random_matrix, stored, values_of

from tilewright import schemas
from tilewright.errors import TilewrightError
from tilewright.store.sweep import sweep
from tilewright.store.tensors import DamagedTensorError, Store

MATRIX = random_matrix(1, 7, 9)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


def files_in(store):
    return {path for path in store.directory.rglob("*") if path.is_file()}


def test_the_worked_example_has_the_published_digests(store):
    tensor = stored(store, np.array([[1, 2], [3, 4]], np.int32), 16)
    assert list(tensor.chunk_digests) == ["fdeae937cf9d2fc823b0207cdf8ea4f24679bf24985da2cdba52af75059d4db9"]
    assert tensor.root == "e4044cd7014ba71d3a0fd7750572a5057b044a399807b801ee47f11a4630e366"
    manifest = store.manifest_path(tensor.root).read_bytes()
    assert len(manifest) == 321
    schemas.validate("tensor-manifest", json.loads(manifest), "the manifest")


@pytest.mark.parametrize("chunk_bytes", [1, 3, 4, 30, 252, 1000])
def test_the_root_does_not_depend_on_how_the_pieces_are_cut(store, chunk_bytes):
    cuts = sorted(random.Random(chunk_bytes).choices(range(MATRIX.size + 1), k=9))
    buffer = np.empty(MATRIX.size, np.int32)

    def pieces_in_one_buffer():
        for piece in np.split(MATRIX.ravel(), cuts):
            buffer[: len(piece)] = piece
            yield buffer[: len(piece)]

    tensor = store.put(MATRIX.shape, pieces_in_one_buffer(), chunk_bytes)
    assert tensor == stored(store, MATRIX, chunk_bytes) == store.open(tensor.root)
    assert np.array_equal(values_of(tensor), MATRIX)


def test_a_manifest_longer_than_one_read_opens(store):
    tensor = stored(store, np.zeros((3000, 1), np.int32), 4)
    assert store.open(tensor.root) == tensor
    assert len(files_in(store)) == 2  # Equal chunks share a file.


@pytest.mark.parametrize("count", [62, 64])
def test_pieces_that_do_not_fill_the_shape_commit_nothing(store, count):
    with pytest.raises(ValueError, match="differ from the shape"):
        store.put((7, 9), [np.zeros(count, np.int32)])
    assert not files_in(store)


def _replace_with_link(path):
    path.rename(path.with_name("elsewhere"))
    path.symlink_to("elsewhere")


def _replace_with_pipe(path):
    path.unlink()
    os.mkfifo(path)


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "short": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "newline": lambda path: path.write_bytes(path.read_bytes() + b"\n"),
    "flipped": lambda path: flip_bit(path, 20),
    "link": _replace_with_link,
    "pipe": _replace_with_pipe,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("part", ["chunk", "manifest"])
def test_damage_is_named_and_storing_again_mends_it(store, part, damage):
    tensor = stored(store, MATRIX, 100)
    path = store.chunk_path(tensor.chunk_digests[1]) if part == "chunk" else store.manifest_path(tensor.root)
    DAMAGE[damage](path)
    with pytest.raises(DamagedTensorError, match=path.name) as caught:
        values_of(store.open(tensor.root))
    assert caught.value.root == tensor.root
    stored(store, MATRIX, 100)
    assert np.array_equal(values_of(store.open(tensor.root)), MATRIX)


def test_no_other_bytes_pass_for_a_manifest(store):
    tensor = stored(store, MATRIX, 100)
    path = store.manifest_path(tensor.root)
    original = path.read_bytes()
    members = json.loads(original)
    variants = [
        *(original[:at] + bytes([original[at] ^ 1]) + original[at + 1 :] for at in range(len(original))),
        original.replace(b'"offset":100', b'"offset":101'),
        original.replace(b'"chunk_bytes":100', b'"chunk_bytes":0'),
        original.replace(b"[7,9]", b"[9,7]"),
        original.replace(b"[7,9]", b"[999999999999999999,999999999999999999]"),
        json.dumps(members).encode(),
        json.dumps(dict(reversed(members.items())), separators=(",", ":")).encode(),
        stored(store, MATRIX + 1, 100).encode(),
    ]
    for variant in variants:
        path.write_bytes(variant)
        with pytest.raises(DamagedTensorError):
            store.open(tensor.root)


def test_a_root_cannot_lead_out_of_the_store(store):
    with pytest.raises(TilewrightError, match="not a manifest root"):
        store.open("../../secret")


def test_writers_of_the_same_matrix_do_not_disturb_each_other(store):
    with ThreadPoolExecutor(4) as pool:
        [tensor] = set(pool.map(lambda _: stored(store, MATRIX, 8), range(8)))
    assert np.array_equal(values_of(tensor), MATRIX)
    assert len(files_in(store)) == len(tensor.chunk_digests) + 1


def test_sweep_frees_only_what_no_kept_tensor_needs(store):
    kept = stored(store, MATRIX, 36)
    needed = files_in(store)
    stored(store, np.vstack([MATRIX, MATRIX[:1] + 1]), 36)
    store.chunk_path(kept.chunk_digests[0]).with_name(f".{0:016x}.partial").write_bytes(b"left over")
    spare = files_in(store) - needed
    freed = 3, sum(path.stat().st_size for path in spare)

    assert sweep(store, {kept.root, "0" * 64}, dry_run=True) == freed
    assert files_in(store) == needed | spare
    assert sweep(store, {kept.root}, dry_run=False) == freed
    assert files_in(store) == needed
