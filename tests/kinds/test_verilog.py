"""The Verilog example under Icarus: it passes as it is, and each planted fault gets its own name."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.projects import CHECKOUT

from tilewright import multiply, verify

pytestmark = [
    pytest.mark.skipif(
        not shutil.which("iverilog") and not os.environ.get("CI"), reason="needs Icarus Verilog"
    ),
    pytest.mark.usefixtures("here"),
]

DESIGN = "".join((CHECKOUT / "config/examples" / name).read_text() for name in ("array.v", "bench.v"))
GENERATOR = np.random.default_rng(4)
BIAS, SCALES = GENERATOR.integers(-9999, 9999, 16, np.int32), GENERATOR.uniform(0.0005, 0.0015, 16)
NOISE = (
    {"values": GENERATOR.integers(-128, 128, (16, 32), np.int8)},
    GENERATOR.integers(-128, 128, (32, 16), np.int8),
)
CORNERS = {"fill": "corners", "shape": [8, 1024]}, {"fill": "corners", "shape": [1024, 16]}

ADD, WRITE = "accumulator <= accumulator + term", "results[address] = result;"
ROUND = "high < 0 ? -((half - high) >>> bits) : (half + high) >>> bits"
# The text to replace, its replacement, and the diagnosis.
IN_SUMS = {
    "16-bit accumulator": ("reg signed [31:0] accumulator", "reg signed [15:0] accumulator", "wrapped"),
    "saturating accumulator": (
        ADD,
        f"{ADD} > 32767 ? 32767 : accumulator + term < -32768 ? -32768 : accumulator + term",
        "saturated",
    ),
    "never cleared": ("clear = 1;", "clear = 0;", "not-cleared"),
    "cleared once in a row": ("clear = 1;", "clear = first == 0;", "not-cleared"),
    "one cell not cleared": (
        "unit (clock, clear,",
        "unit (clock, clear && (i != 1 || j != 2),",
        "not-cleared",
    ),
    "last term dropped": ("k < K;", "k < K - 1;", "missing-terms"),
    "one row stops early": (
        "clear, enable, lefts[",
        "clear, enable && (i != 2 || bench.k < 24), lefts[",
        "missing-terms",
    ),
    "last term twice": ("        enable = 0;", "        tick; enable = 0;", "repeated-terms"),
    "left address ahead": ("left[(top+i)*K+k]", "left[(top+i)*K+(k+1)%K]", "misaligned"),
    "right a cycle late": ("right[k*N+first+i]", "k ? right[(k-1)*N+first+i] : 0", "misaligned"),
    "lanes swapped": ("left[(top+i)*K+k]", "left[(top+i)*K+(k^3)]", "misaligned"),
    "unsigned weights": ("centred * right", "centred * $signed({1'b0, right})", "signedness"),
    "8-bit difference": ("signed [8:0] centred", "signed [7:0] centred", "signedness"),
    "zero point added": ("left - left_zero", "left + left_zero", "zero-point"),
    "transposed": ("(top + i) * N + first + j", "(first + j) * M + top + i", "transposed"),
    "written by tiles": ("(top + i) * N + first + j", "top * N + 4 * first + 4 * i + j", "layout"),
    "last tiles skipped": ("first < N;", "first < N - 4;", "undefined"),
}
IN_RESULTS = {
    "one scale": ("multiplier[channel], shift[channel]", "multiplier[0], shift[0]", "scale"),
    "shift off by one": ("bits = -shift", "bits = 1 - shift", "scale"),
    "truncated": (ROUND, "high >>> bits", "rounding"),
    "truncated toward zero": (ROUND, "high / (2 * half)", "rounding"),
    "no ReLU": ("moved < low ? low", "moved < -128 ? -128", "activation"),
    "no clamp": ("moved < low ? low : moved > 127 ? 127 : moved", "moved", "activation"),
    "no result zero point": ("rounded + zero_point", "rounded", "zero-point"),
    "bus bytes swapped": (WRITE, "results[address^3] = result;", "byte-order"),
    "stuck bit": (WRITE, "results[address] = result | (j == 1) << 2;", "stuck-bits"),
    "tile left at zero": (WRITE, "results[address] = top == 4 && first == 8 ? 0 : result;", "zeros"),
}
HIDDEN_FROM_NOISE = {
    "24-bit accumulator": ("reg signed [31:0] accumulator", "reg signed [23:0] accumulator", "wrapped"),
    "single rounding": (ROUND, "(product + (64'sd1 <<< 30 + bits)) >>> 31 + bits", "rounding"),
}


def simulated(operands, old="", new=""):
    """The checks of the device's sums and of its results."""
    left, right = operands[0] | {"zero_point": -5}, operands[1]
    scaling = {"scale": SCALES, "zero_point": -40, "dtype": "int8", "rounding": "tflite", "clamp": [-40, 127]}
    rows, depth, _ = multiply(left, right, ".", bias=BIAS, requantize=scaling, export="hex").shape
    assert not old or DESIGN.count(old) == 1
    Path("design.v").write_text(DESIGN.replace(old, new))
    sizes = {"M": rows, "K": depth, "CHANNELS": 16, "LOW": -40}
    subprocess.run(
        ["iverilog", *(f"-Pbench.{name}={size}" for name, size in sizes.items()), "design.v"], check=True
    )
    subprocess.run(["vvp", "a.out"], check=True)
    exported = [
        {"path": "left.hex", "dtype": "int8", "shape": [rows, depth], "zero_point": -5},
        {"path": "right.hex", "dtype": "int8", "shape": [depth, 16]},
    ]
    return (
        verify(*exported, "device_sums.hex", bias=BIAS),
        verify(left, right, "device.hex", bias=BIAS, requantize=scaling),
    )


def causes(checks):
    return [check.verified or check.diagnosis["cause"] for check in checks]


@pytest.mark.parametrize("operands", [NOISE, CORNERS], ids=["noise", "corners"])
def test_the_example_is_right(operands):
    assert causes(simulated(operands)) == [True, True]


@pytest.mark.parametrize("fault", IN_SUMS | IN_RESULTS)
def test_planted_faults_are_named(fault):
    old, new, cause = (IN_SUMS | IN_RESULTS)[fault]
    assert causes(simulated(NOISE, old, new)) == [fault in IN_RESULTS or cause, cause]


@pytest.mark.parametrize("fault", HIDDEN_FROM_NOISE)
def test_corners_show_what_noise_hides(fault):
    old, new, cause = HIDDEN_FROM_NOISE[fault]
    assert causes(simulated(NOISE, old, new)) == [True, True]
    assert causes(simulated(CORNERS, old, new)) == [cause == "rounding" or cause, cause]
