"""Runs the kernel on arrays that end at unreadable memory, and compares it with Python's own integers."""

import ctypes
import mmap
import random

import numpy as np

from tilewright.arithmetic.elements import OBJECT, convert, limits
from tilewright.gemm.kernel.multiply import Multiplier
from tilewright.gemm.kernel.workspace import LEAST_WORKSPACE_BYTES
from tilewright.native.threads import Team


def integers(shape, dtype, span=None, seed=0):
    """Random within a span, or all that the type holds. One in eight is at an end."""
    dtype, draw = np.dtype(dtype), random.Random(f"{shape} {seed}")
    least, greatest = span or limits(dtype)
    if dtype.kind == "V":
        values = [draw.randint(least, greatest) for _ in range(np.prod(shape))]
        values[::16], values[7::16] = [least] * len(values[::16]), [greatest] * len(values[7::16])
        return convert(np.array(values, object).reshape(shape), dtype)
    generator = np.random.default_rng(draw.getrandbits(64))
    values = generator.integers(least, greatest, shape, dtype, endpoint=True)
    ends = generator.integers(0, 16, shape, np.uint8)
    values[ends == 0], values[ends == 1] = least, greatest
    return values


def before_guard_page(array):
    """A copy that ends where readable memory does, so that touching one more element is fatal."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    copy = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def check(left, right, dtype="i4", modulus=None, kernels=None, lanes=1):
    """The product is added to a window of a larger array, whose other values must stay as they are."""
    shape = (*left.shape[:-2], left.shape[-2] + 1, right.shape[-1] + 3)
    start = integers(shape, dtype, modulus and (0, modulus - 1), seed=7)
    found = before_guard_page(start)
    workspaces = [
        before_guard_page(np.full(LEAST_WORKSPACE_BYTES // 4, -12345, np.int32)) for _ in range(lanes)
    ]
    with Team(lanes) as team:
        multiplier = Multiplier(team, workspaces, kernels, modulus=modulus)
        multiplier.add_product(before_guard_page(left), before_guard_page(right), found[..., 1:, 3:])
    case = left.shape, left.dtype, right.shape, right.dtype, dtype, modulus
    assert np.array_equal(found[..., 0, :], start[..., 0, :]), case
    assert np.array_equal(found[..., :3], start[..., :3]), case
    before, after = start[..., 1:, 3:], found[..., 1:, 3:]
    if modulus is None and start.dtype.kind == "i":
        a, b = convert(left, start.dtype), np.ascontiguousarray(convert(right, start.dtype).mT)
        assert np.array_equal(after, before + a @ b.mT), case
        return
    a, b, before, after = (convert(each, OBJECT) for each in (left, right, before, after))
    assert modulus is None or 0 <= after.min() <= after.max() < modulus, case
    added = after - before
    if a.size * b.shape[-1] > 10**5:  # Python's integers are slow: compare a random combination of columns.
        probe = integers((right.shape[-1], 1), "u8").astype(object) | 1
        added, b = added @ probe, b @ probe
    assert not ((added - a @ b) % (modulus or 1 << 8 * start.itemsize)).any(), case


def pair(shape, dtype="i4", span=None):
    *stack, rows, depth, columns = shape
    return integers((*stack, rows, depth), dtype, span), integers(
        (*stack, depth, columns), dtype, span, seed=1
    )
