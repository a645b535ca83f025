"""Kills, damaged files, wrong arithmetic and full disks. None may change the product."""

import multiprocessing
import os
import resource
import shutil
import signal
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from support.products import flip_bit, operands, plan_with_blocks, stored, true_product, values_of

from tilewright.errors import TilewrightError
from tilewright.gemm.checkpoints import checkpoint_name, discard_checkpoints
from tilewright.gemm.engine import compute_blocks, compute_product
from tilewright.gemm.kernel import multiply
from tilewright.gemm.plan import Plan
from tilewright.replay.check import Resources, Subject, check
from tilewright.store.expression import Expression
from tilewright.store.tensors import DamagedTensorError, Store, Tensor

A, B = operands((30, 40, 50))
FILE_CALLS = {"open", "mkdir", "write", "writelines", "flush", "fsync", "replace"}


@dataclass
class Job:
    plan: Plan
    left: Tensor
    right: Tensor
    root: str

    def run(self, store, threads=1):
        return compute_product(self.plan, store, threads=threads)

    def finish(self, store, threads=1):
        """Run to the end, check the product and return how many blocks that took."""
        product = self.run(store, threads)
        assert product.tensor.root == self.root
        assert np.array_equal(values_of(store.open(self.root)), true_product(A, B))
        return product.metrics.blocks_computed


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture
def job(tmp_path):
    """Eight blocks, with the inputs in a store of their own."""
    inputs = Store(tmp_path / "inputs")
    left, right = stored(inputs, A, 2000), stored(inputs, B, 2000)
    plan = plan_with_blocks(left, right, (15, 20, 25))
    return Job(plan, left, right, stored(inputs, true_product(A, B)).root)


def run_watched(job, store, kill_at=None):
    """Count the file operations of a run. Just before the one numbered `kill_at`, die."""
    calls = []

    def watch(frame, event, function):
        if event == "c_call" and function.__name__ in FILE_CALLS:
            if len(calls) == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)
            calls.append(function.__name__)

    sys.setprofile(watch)
    try:
        job.run(store)
    finally:
        sys.setprofile(None)
    return len(calls)


def test_a_kill_before_any_file_operation_loses_one_block_at_most(tmp_path, job):
    job.run(Store(tmp_path / "compiled"))
    kill_points = run_watched(job, Store(tmp_path / "counted"))
    assert kill_points > 100
    recomputed = []
    for point in range(kill_points - 4):  # The count varies a little with which folders exist.
        store = Store(tmp_path / f"killed-{point}")
        child = multiprocessing.get_context("fork").Process(target=run_watched, args=(job, store, point))
        child.start()
        child.join()
        assert child.exitcode == -signal.SIGKILL
        shard = compute_blocks(job.plan, store, threads=2, shard=(point % 3, 3))
        recomputed.append(shard.blocks_computed + job.finish(store, threads=1 + point % 2))
    assert recomputed == sorted(recomputed, reverse=True)
    assert set(recomputed) == set(range(9))


def test_a_damaged_checkpoint_is_recomputed(job, store):
    paths = [store.directory / checkpoint_name(key) for key in job.run(store).checkpoints]
    size = paths[0].stat().st_size
    positions = [*range(72), *range(72, size, 40), size - 1]  # Every byte of the headers, and some data.
    damages = [
        *(lambda path, at=at: flip_bit(path, at) for at in positions),
        *(lambda path, at=at: os.truncate(path, at) for at in positions),
        lambda path: path.write_bytes(path.read_bytes() + b"\0"),
        lambda path: path.write_bytes(bytes(size)),
        lambda path: path.unlink(),
    ]
    assert len(damages) > 192
    for number, damage in enumerate(damages):
        damage(paths[number % len(paths)])
        assert job.finish(store) == 1


def test_swapped_checkpoints_are_recomputed(job, store):
    first, *others = (store.directory / checkpoint_name(key) for key in job.run(store).checkpoints)
    for other in others:
        mine, theirs = first.read_bytes(), other.read_bytes()
        first.write_bytes(theirs)
        other.write_bytes(mine)
        assert job.finish(store) == 2


def test_swapped_frames_within_a_checkpoint_are_noticed(store):
    left, right = (stored(store, matrix) for matrix in operands((2, 1, 65536)))
    plan = plan_with_blocks(left, right, (2, 1, 65536))
    [key] = compute_product(plan, store, threads=1).checkpoints
    version, _, frames = (store.directory / checkpoint_name(key)).read_bytes().partition(b"\n")
    first = 36 + int.from_bytes(frames[:4], "little")
    (store.directory / checkpoint_name(key)).write_bytes(version + b"\n" + frames[first:] + frames[:first])
    assert compute_blocks(plan, store, threads=1).blocks_computed == 1


def test_a_checkpoint_lost_during_the_run_is_an_error_and_not_a_wrong_product(job, store):
    def remove_checkpoints(done, total):
        if done == total:
            shutil.rmtree(store.directory / "checkpoints")

    with pytest.raises(TilewrightError, match="changed while it was in use"):
        compute_product(job.plan, store, threads=1, progress=remove_checkpoints)
    assert job.finish(store) == 7


@pytest.mark.parametrize("threads", [1, 2])
def test_a_damaged_input_chunk_is_named(job, store, threads):
    for tensor, matrix in ((job.left, A), (job.right, B)):
        for digest in tensor.chunk_digests:
            flip_bit(tensor.store.chunk_path(digest), 5)
            with pytest.raises(DamagedTensorError, match=digest) as caught:
                job.run(store, threads)
            assert caught.value.root == tensor.root
            stored(tensor.store, matrix, 2000)
            job.finish(store)
            shutil.rmtree(store.directory)


def test_a_failed_replay_discards_only_the_blocks_that_disagree(job, store, monkeypatch):
    add_product, calls = multiply.Multiplier.add_product, []

    def slip_once(multiplier, left, right, output):
        add_product(multiplier, left, right, output)
        calls.append(None)
        output[-1, 0] ^= -(2**31) if len(calls) == 3 else 0

    monkeypatch.setattr(multiply.Multiplier, "add_product", slip_once)
    wrong = job.run(store)
    assert job.run(store).tensor == wrong.tensor  # The checkpoints are sound, as far as digests can tell.
    subject = Subject(Expression.of(job.left, job.right), wrong.tensor)
    outcome = check(subject, Resources(1 << 24, 1, store.directory))
    assert discard_checkpoints(store, job.plan, outcome.wrong_rectangles) == 2
    assert job.finish(store) == 2  # Either slice of depth could have been the wrong one.


@pytest.mark.parametrize(("room", "blocks_left"), [(1000, 8), (3000, 0)], ids=["checkpoint", "assembly"])
def test_a_write_that_finds_no_room_is_a_clear_error_and_resumable(tmp_path, job, store, room, blocks_left):
    job.run(Store(tmp_path / "compiled"))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(TilewrightError, match="Free some disk space"):
            job.run(store)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(store.directory.rglob("*.partial"))
    assert job.finish(store) == blocks_left


def test_free_disk_is_checked_before_any_work(job, store, monkeypatch):
    usage = shutil.disk_usage(".")
    needed = 3 * 4 * 30 * 50  # Two slices of sums, and the product.
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage._replace(free=needed - 1))
    with pytest.raises(TilewrightError, match=r"needs up to 17\.6 KiB of disk space"):
        job.run(store)
    assert not store.directory.exists()
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage._replace(free=needed))
    assert job.finish(store) == 8
