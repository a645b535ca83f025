#!/usr/bin/env python3
"""Prints the tables of docs/benchmarks/models.md. It needs both model extras, and ../shared."""

from pathlib import Path

import tilewright

MODELS = Path(__file__).resolve().parents[2] / "shared/tile/reference/models"
SHAPES = {
    "ch_ppocr_mobile_v2.0_cls_infer": {"x": [1, 3, 48, 192]},
    "silero_vad_16k_op15": {"input": [1, 576], "state": [2, 1, 128]},
}


def row(*cells):
    print("|", " | ".join(f"{cell:,}" if isinstance(cell, int) else cell for cell in cells), "|", flush=True)


def header(*titles):
    print()
    row(*titles)
    row("---", *["---:"] * (len(titles) - 1))


def main():
    header("Model", "Head", "Planned", "Planned in place", "Whole arena", "Planned")
    for path in sorted(MODELS.glob("*.tflite")):
        if "vela" not in path.stem:
            apart, shared = (tilewright.allocate(path, in_place=each).measured for each in (False, True))
            heads = (apart.head_before, apart.head_after, shared.head_after)
            row(path.stem, *heads, apart.total_before, apart.total_after)
    header("Model", "Buffers", "Height", "Height in place")
    for name, shapes in SHAPES.items():
        path = MODELS / f"{name}.onnx"
        apart, shared = (tilewright.allocate(path, shapes=shapes, in_place=each) for each in (False, True))
        row(name, apart.buffer_count, apart.height, shared.height)


if __name__ == "__main__":
    main()
