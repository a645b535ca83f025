#!/usr/bin/env python3
"""Prints the tables of docs/benchmarks/models.md. It needs the three model extras, and ../shared."""

from pathlib import Path

import tilewright

SHARED = Path(__file__).resolve().parents[2] / "shared"
MODELS = SHARED / "tile/reference/models"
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
    paths = [*MODELS.glob("*.tflite"), *SHARED.glob("network/reference/*.tflite")]
    paths = sorted((path for path in paths if "vela" not in path.stem), key=lambda path: path.stem)
    for path in paths:
        apart, shared = (tilewright.allocate(path, in_place=each).measured for each in (False, True))
        heads = (apart.head_before, apart.head_after, shared.head_after)
        row(path.stem, *heads, apart.total_before, apart.total_after)
    header(
        "Model", "Whole arena", "Saved", "Extra multiply-adds", "Operators", "Whole arena with no extra work"
    )
    for path in paths:
        if (answer := tilewright.allocate(path, split=True)).split.regions:
            split, before, after = answer.split, answer.measured.total_before, answer.measured.total_after
            free = tilewright.allocate(path, split=True, max_extra_work=0).measured.total_after
            operators = f"{split.operators_before} to {split.operators_after}"
            row(path.stem, after, f"{1 - after / before:.0%}", f"{split.extra_work:.1%}", operators, free)
    header("Model", "Buffers", "Height", "Height in place")
    for name, shapes in SHAPES.items():
        path = MODELS / f"{name}.onnx"
        apart, shared = (tilewright.allocate(path, shapes=shapes, in_place=each) for each in (False, True))
        row(name, apart.buffer_count, apart.height, shared.height)


if __name__ == "__main__":
    main()
