#!/usr/bin/env python3
"""Prints the table of docs/benchmarks/network.md. It needs the `tflite` extra, and ../shared."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from tflite_micro.python.tflite_micro.runtime import Interpreter, InterpreterConfig

import tilewright
from tilewright.formats.models.tflite import parse_tflite

SHARED = Path(__file__).resolve().parents[2] / "shared"
MODELS = "ad01_int8 kws_ref_model mcunet_vww person_detect pretrainedResnet_quant vww_96_int8"


def row(*cells):
    print("|", " | ".join(f"{cell:,}" if isinstance(cell, int) else cell for cell in cells), "|", flush=True)


def timed(work):
    """Its result, and the least seconds of three runs after one that compiles."""
    result, seconds = work(), []
    for _ in range(3):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


def runtime_outputs(path, image):
    data, config = path.read_bytes(), InterpreterConfig.kPreserveAllTensors
    micro = Interpreter.from_bytes(data, arena_size=1 << 22, intrepreter_config=config)
    micro.set_input(image, 0)
    micro.invoke()
    operators = parse_tflite(data).subgraphs[0].operators
    return [micro.GetTensor(each.outputs[0], 0)["tensor_data"].copy() for each in operators]


def measure(path, folder):
    ours, call = timed(lambda: tilewright.network(path))
    theirs, peer = timed(lambda: runtime_outputs(path, ours.arrays[0]["input"]))
    command = [sys.executable, "-m", "tilewright", "network", path, "--output", folder]
    _, whole = timed(lambda: subprocess.run(command, check=True, capture_output=True))
    equal = sum(
        np.array_equal(arrays["output"], real) for arrays, real in zip(ours.arrays, theirs, strict=True)
    )
    times = f"{whole:.2f} s", f"{call * 1000:.0f} ms", f"{call / peer:.1f}"
    row(path.stem, f"{equal} of {len(theirs)}", ours.multiply_adds, *times)


def main():
    row("Model", "Layers equal", "Multiply-adds", "Command", "Python call", "Call / TFLite Micro")
    row("---", *["---:"] * 5)
    for name in MODELS.split():
        with tempfile.TemporaryDirectory() as folder:
            measure(next(SHARED.glob(f"*/reference/**/{name}.tflite")), folder)


if __name__ == "__main__":
    main()
