"""Moduli beyond 2^64, from `matmul` to jobs, against Python's integers."""

import json
from pathlib import Path

import numpy as np
import pytest
import zarr
from scipy import sparse
from support.checks import integers
from support.layers import true_sums
from support.stages import run_all

from tilewright import matmul, multiply, plan, verify
from tilewright.arithmetic.elements import OBJECT, convert
from tilewright.arithmetic.systems import NumberSystem, shown_modulus
from tilewright.kinds.table import KINDS
from tilewright.pipeline.audit import audit

pytestmark = pytest.mark.usefixtures("here")
P127, P255, P256 = 2**127 - 1, 2**255 - 19, 2**256 - 189
MODULI = [2**64 + 1, P127, 2**127, 2**128, P255, P256, 3**646, 2**1024]
each_modulus = pytest.mark.parametrize("modulus", MODULI, ids=shown_modulus)


def residues(shape, modulus, seed=0):
    values = integers(shape, 1100, seed) % modulus
    values.flat[::7], values.flat[3::11] = modulus - 1, 0
    return values


def table(path):
    return [list(map(int, line.split(","))) for line in Path(path).read_text().splitlines()]


@each_modulus
def test_matmul_takes_any_integers(modulus):
    small = matmul([[-1, -1]], [[-1], [-1]], modulus=modulus)
    assert (small.tolist(), small.dtype) == ([[2]], np.int64)
    assert matmul([[-1]], [[1]], modulus=modulus).tolist() == [[modulus - 1]]
    bytes_ = np.arange(-60, 60, dtype=np.int8).reshape(2, 5, 12)
    for a, b in [
        (integers((5, 12), 1100), integers((12, 3), modulus.bit_length() - 1)),
        (bytes_, residues((2, 12, 4), modulus)),
        (bytes_, np.full(12, 2**64 - 1, np.uint64)),
        (np.full((3, 2), -(2**63)), np.full((2, 3), 2**63 - 1)),
        (residues((4, 0), modulus), residues((0, 2), modulus)),
    ]:
        assert matmul(a, b, modulus=modulus).tolist() == (true_sums(a, b) % modulus).tolist()
    thin, b = -np.eye(40, dtype=int), residues((40, 3), modulus)
    assert matmul(sparse.csr_array(thin), b, modulus=modulus).tolist() == (-b % modulus).tolist()


@each_modulus
def test_sums_of_residues(modulus):
    system, first, second = NumberSystem(modulus), residues(99, modulus), residues(99, modulus, 1)
    second[:9] = (np.arange(-4, 5) - first[:9]) % modulus
    sums = system.add(convert(first, system.dtype), convert(second, system.dtype))
    assert convert(sums, OBJECT).tolist() == ((first + second) % modulus).tolist()


@each_modulus
def test_a_checked_layer(modulus):
    a, b = integers((2, 4, 9), 1100), residues((9, 5), modulus)
    left_zero, right_zero, bias = -3, residues(5, modulus), integers(5, 1100)
    operands = {"values": a, "zero_point": left_zero}, {"values": b, "zero_point": right_zero}
    found = multiply(*operands, bias=bias, modulus=modulus).product
    assert found.tolist() == (true_sums(a, b, left_zero, right_zero, bias) % modulus).tolist()


@pytest.mark.parametrize("modulus", [P127, 2**128, P256], ids=shown_modulus)
def test_the_probabilistic_check_finds_one_wrong_or_unreduced_residue(modulus):
    a, b = residues((200, 200), modulus), integers((200, 200), 9)
    claim, settings = matmul(a, b, modulus=modulus), {"modulus": modulus, "check": "probabilistic"}
    assert claim[150].tolist() == (a[150] @ b % modulus).tolist()
    assert verify(a, b, claim, **settings).verified
    right = claim[150, 7]
    for wrong in ((right + modulus // 2) % modulus, right - modulus):
        claim[150, 7] = wrong
        answer = verify(a, b, claim, **settings)
        assert (answer.verified, answer.diagnosis["box"]) == (False, [150, 7, 151, 8])
    assert "not reduced" in answer.message


@pytest.mark.parametrize("modulus", [P255, 2**128], ids=shown_modulus)
def test_causes_and_the_difference(modulus):
    a, b, zero = residues((12, 12), modulus), residues((12, 12), modulus, 1), modulus // 3
    right = true_sums(a, b, zero) % modulus
    blanked = right.copy()
    blanked[4:8, 2:9] = 0
    for cause, claim in [
        ("missing-terms", right - (a - zero)[:, 4:8] @ b[4:8]),
        ("zero-point", a @ b),
        ("zero-point", (a + zero) @ b),
        ("transposed", right.T),
        ("transposed", (a - zero) @ b.T),
        ("zeros", blanked),
        ("misaligned", np.roll(a - zero, 1, axis=1) @ b),
        ("stuck-bits", right & ~(1 << 100)),
        (None, residues((12, 12), modulus, 2)),
    ]:
        answer = verify(
            {"values": a, "zero_point": zero}, b, claim % modulus, modulus=modulus, diff="diff.csv"
        )
        assert answer.diagnosis["cause"] == cause
        assert table("diff.csv") == ((claim - right) % modulus).tolist()


def test_a_devices_words_are_unsigned():
    a, b = residues((6, 5), P256), residues((5, 4), P256, 1)
    right = (a @ b % P256).ravel()
    assert max(right) >> 255
    Path("device.hex").write_text("".join(f"{value:064x}\n" for value in right))
    Path("device.raw").write_bytes(b"".join(value.to_bytes(32, "little") for value in right))
    multiply(a, b, "files", modulus=P256, export=["hex", "raw"])
    assert [int(word, 16) for word in Path("files/product.hex").read_text().split()] == right.tolist()
    assert [int(word, 16) for word in Path("files/left.hex").read_text().split()] == a.ravel().tolist()
    for name in ("device.hex", "device.raw", "files/product.hex", "files/product.raw", "files/product.csv"):
        assert verify(a, b, name, modulus=P256).verified, name


def test_jobs_publish_as_under_exact():
    Path("row.csv").write_text("-1,-1\n")
    Path("a.csv").write_text(f"{P255 - 2},{2**200}\n-5,{2**300}\n")
    a, settings = np.array(table("a.csv"), object), {"modulus": "2^255-19", "until": "replay"}
    two = settings | {"left": "row.csv", "right": {"path": "row.csv", "transpose": True}}
    rows = run_all(
        two=two | {"export": "hex"},
        array=two | {"result": "zarr"},
        square=settings | {"left": "a.csv", "right": "a.csv", "result": "zarr"},
        cube=settings | {"left": {"job": "square"}, "right": "a.csv", "shards": 2},
    )
    product = np.load("results/two/product.npy")
    assert (product.tolist(), product.dtype) == ([[2]], np.int64)
    assert zarr.open("results/array/product.zarr")[:].tolist() == [[2]]
    assert table("results/cube/product.csv") == (a @ a @ a % P255).tolist()
    assert "modulo 2^255-19" in rows["cube"]["verdict"]
    assert json.loads(Path("results/cube/manifest.json").read_text())["modulus"] == str(P255)
    assert audit(Path("results"), KINDS).problems == []
    Path("results/cube/product.csv").write_text("1,2\n3,4\n")
    assert any("does not hold the values" in each for each in audit(Path("results"), KINDS).problems)


def test_a_plan_counts_the_width_of_the_residues():
    fill = {"fill": "sequence", "shape": [3000, 3000]}
    narrow, wide = (plan(fill, fill, modulus=modulus) for modulus in (2**61 - 1, P255))
    assert wide.bytes_written > 3 * narrow.bytes_written


@pytest.mark.parametrize(
    ("modulus", "shown"),
    [
        (2**64, str(2**64)),
        (P127, "2^127-1"),
        (2**1024, "2^1024"),
        (2**64 + 13, "2^64+13"),
        (3**50, str(3**50)),
    ],
)
def test_how_a_modulus_is_shown(modulus, shown):
    assert shown_modulus(modulus) == shown
