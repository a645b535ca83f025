"""The kernels of other processors: emulated, cross-compiled, and under QEMU. And those that fail."""

import re
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from support import emulated_arm
from support.emulated_x86 import spelt_out
from support.kernels import check, integers, pair
from support.products import forced_unit

from tilewright import TilewrightError
from tilewright.gemm.kernel import wrapping
from tilewright.gemm.kernel.kernels import Kernel, Kernels, by_address
from tilewright.gemm.kernel.methods import BYTES, PAIRS, WORDS
from tilewright.gemm.kernel.operands import Factor
from tilewright.gemm.kernel.packed import PACKED, add_packed
from tilewright.gemm.kernel.strassen import part_tables
from tilewright.native import cache
from tilewright.native.emit import Function
from tilewright.native.llvm import Target
from tilewright.native.vectors import AVX2, AVX512, AVX512_VNNI, AVX_VNNI, NEON_DOT, PORTABLE, SSE2, host_unit

under_qemu = pytest.mark.skipif(
    not emulated_arm.tools_are_installed(), reason="needs qemu-user and binutils-aarch64-linux-gnu"
)
BYTE_SPANS = [("i1", (-128, 127)), ("u1", (0, 255)), ("i4", (-255, 0)), ("i2", (-100, 155))]


class Emulated(Kernels):
    """One unit's kernels, which must pass their self-tests: as Arm code, or with x86's spelt out."""

    def __init__(self, unit, folder):
        super().__init__([replace(unit, register_class=None) if unit.is_x86 else unit])
        self.folder, self.names = folder, []

    def load(self, code, unit, passes):
        call = (
            emulated_arm.emulate(code, self.folder) if unit is NEON_DOT else by_address(spelt_out(code, unit))
        )
        assert passes(call)
        self.names.append(code.name)
        return call


@pytest.mark.parametrize(
    "unit", [AVX512_VNNI, AVX_VNNI, pytest.param(NEON_DOT, marks=under_qemu)], ids=lambda unit: unit.name
)
def test_dot_products_of_bytes_are_exact_for_every_mix_of_signs(unit, tmp_path, monkeypatch):
    monkeypatch.setattr(wrapping, "_MIN_SCANNED_VOLUME", 0)
    kernels = Emulated(unit, tmp_path)
    for left, right in product(BYTE_SPANS, repeat=2):
        check(integers((49, 67), *left), integers((67, 53), *right), kernels=kernels)
    check(np.full((9, 4500), 255, "u1"), np.full((4500, 17), -128, "i1"), kernels=kernels)
    assert kernels.names == ["product_of_bytes"]
    if unit is AVX_VNNI:  # Residues near 0 and near the modulus are bytes too, once they are centred.
        check(*(each % 65521 for each in pair((70, 67, 73), "i4", (-100, 100))), "i4", 65521, kernels)
        assert kernels.names == ["product_of_bytes", "combine_planes"]


def test_a_panel_wider_than_the_matrix_stays_inside_the_workspace(tmp_path):
    call = Emulated(AVX512_VNNI, tmp_path).get(PACKED, PAIRS)
    left, right = pair((9, 2048, 9), "i2")
    for kibibytes in (64, 128, 256):
        workspace, sums = np.zeros((2, kibibytes * 1024), np.uint8), np.zeros((9, 9), np.int32)
        add_packed(call, PAIRS, Factor.of(left), Factor.of(right), sums, workspace[0], part_tables(0, False))
        assert np.array_equal(sums, left.astype(np.int32) @ right)
        assert not workspace[1].any()


@pytest.mark.slow
@pytest.mark.parametrize(
    "unit",
    [AVX512_VNNI, SSE2, PORTABLE, pytest.param(NEON_DOT, marks=under_qemu)],
    ids=lambda unit: unit.name,
)
def test_every_other_kernel(unit, tmp_path):
    kernels = Kernels([forced_unit(unit)]) if unit in (SSE2, PORTABLE) else Emulated(unit, tmp_path)
    check(*pair((100, 130, 110), "i8", (0, 2**40)), "i8", 2**40 + 1, kernels)
    check(*pair((20, 30, 21), "V16", (0, 2**127 - 2)), "V16", 2**127 - 1, kernels)
    check(*pair((9, 1030, 2), "i8"), "V24", kernels=kernels)
    check(*pair((300, 3, 4, 7), "i2"), kernels=kernels)
    check(*pair((13, 600, 50), "i8"), "i8", kernels=kernels)
    check(*pair((1, 5, 1), "i8"), "V24", kernels=kernels)
    check(*pair((2, 191, 193), "i1"), kernels=kernels)
    check(*pair((191, 193, 1)), kernels=kernels)


@pytest.mark.parametrize(
    ("unit", "processor", "method", "encoding"),
    [
        (AVX512_VNNI, "znver4", BYTES, rb"\x62[\x02-\xf2].[\x40-\x5f]\x50"),  # vpdpbusd on 512 bits
        (AVX_VNNI, "alderlake", BYTES, rb"\xc4[\x02-\xe2][\x05-\x7d]\x50"),  # vpdpbusd, without EVEX
        pytest.param(
            AVX512, "skylake-avx512", PAIRS, rb"\x62[\x01-\xf1].[\x40-\x5f]\xf5", marks=pytest.mark.slow
        ),
        pytest.param(
            AVX512, "skylake-avx512", WORDS, rb"\x62[\x02-\xf2].[\x40-\x5f]\x40", marks=pytest.mark.slow
        ),
    ],
    ids=["AVX-512 vpdpbusd", "AVX vpdpbusd", "AVX-512 vpmaddwd", "AVX-512 vpmulld"],
)
def test_code_for_other_processors_has_their_instruction(unit, processor, method, encoding):
    code = emulated_arm.cross_compile(
        PACKED.generate(unit, method), Target("x86_64-linux-gnu", processor, "")
    )
    assert len(re.findall(encoding, code, re.DOTALL)) >= 48


def storing(answers):
    """A kernel that should store 42. It stores what `answers` has for the unit, and for None it crashes."""

    def generate(unit):
        code = Function("answer")
        [place] = code.pointers("place")
        if answers[unit.name] is None:
            code.call("void", "llvm.trap")
        place.store(code.constant(answers[unit.name] or 0, "i32"))
        return code

    return Kernel(generate, lambda call: answer(call) == 42)


def answer(call):
    call(place := np.zeros(1, np.int32))
    return place.item()


def test_a_kernel_that_is_wrong_or_crashes_is_passed_over_and_never_cached(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "cache_directory", lambda: tmp_path)
    with pytest.warns(RuntimeWarning) as warned:
        call = Kernels([AVX512, AVX2, SSE2]).get(storing({"AVX-512": None, "AVX2": 41, "SSE2": 42}))
    assert answer(call) == 42
    assert "AVX-512 kernel answer failed its self-test: its process stopped" in str(warned[0].message)
    assert "AVX2 kernel answer failed its self-test: it gave a wrong result" in str(warned[1].message)
    assert len(list((tmp_path / "llvm").iterdir())) == 1


def test_no_product_is_computed_if_no_kernel_passes():
    with pytest.warns(RuntimeWarning), pytest.raises(TilewrightError, match="self-test"):
        Kernels([PORTABLE]).get(storing({"portable": 41}))


def test_a_processor_that_lacks_the_dot_products_that_it_announces_still_multiplies():
    if not host_unit().is_x86 or host_unit().byte_dot:
        pytest.skip("needs an x86 processor without VNNI")
    announced = replace(AVX_VNNI, target=Target(Target.host().triple, "", "+avx2,+avxvnni"))
    with pytest.warns(RuntimeWarning, match="AVX-VNNI kernel"):
        check(*pair((64, 64, 64), "i1"), kernels=Kernels([announced, host_unit()]))
