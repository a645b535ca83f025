"""The operators that only move data."""

from typing import Any

import numpy as np

from tilewright.networks.node import Array, Node, Rule, UnsupportedError, round_away


def reshape(node: Node) -> Rule:
    return Rule(lambda values: values.reshape(node.output.shape))


def shape(node: Node) -> Rule:
    return Rule(lambda: np.array(node.input().shape), 0)


def pad(node: Node) -> Rule:
    def compute(values: Array, margins: Array, fill: Array | None = None) -> Array:
        constant = (*node.output.zero_points, 0)[0] if fill is None else fill.item()
        return np.pad(values, margins, constant_values=constant)

    return Rule(compute, None)


def transpose(node: Node) -> Rule:
    return Rule(np.transpose, 2)


def concatenation(node: Node) -> Rule:
    tensors = [node.output, *map(node.input, range(len(node.operator.inputs)))]
    if node.options["fused_activation_function"]:
        raise UnsupportedError("a fused activation")
    if len({(tensor.scales, tensor.zero_points) for tensor in tensors}) > 1:
        raise UnsupportedError("inputs of different scales")
    return Rule(lambda *parts: np.concatenate(parts, node.options["axis"]), None)


def pack(node: Node) -> Rule:
    return Rule(lambda *parts: np.stack(parts, node.options["axis"]), None)


def box(node: Node) -> Rule:
    """SLICE."""

    def compute(values: Array, starts: Array, sizes: Array) -> Array:
        pairs = zip(starts, sizes, strict=True)
        return values[tuple(slice(start, None if size < 0 else start + size) for start, size in pairs)]

    return Rule(compute, 3)


def strided_slice(node: Node) -> Rule:
    def index(axis: int, start: int, stop: int, step: int) -> Any:
        def has(mask: str) -> bool:
            return bool(node.options[f"{mask}_mask"] >> axis & 1)

        if has("ellipsis"):
            return ...
        if has("new_axis"):
            return None
        if has("shrink_axis"):
            return 0 if has("begin") else start
        stop += start * node.options["offset"]
        return slice(None if has("begin") else start, None if has("end") else stop, step)

    def compute(values: Array, *bounds: Array) -> Array:
        return np.asarray(
            values[tuple(index(axis, *each) for axis, each in enumerate(zip(*bounds, strict=True)))]
        )

    return Rule(compute, 4)


def resize_nearest(node: Node) -> Rule:
    aligns = bool(node.options["align_corners"])
    offset = 0.5 * bool(node.options["half_pixel_centers"])

    def sources(side: int, count: int) -> Array:
        ends = aligns and count > 1
        places = (np.arange(count, dtype=np.float32) + offset) * (
            np.float32(side - ends) / np.float32(count - ends)
        )
        return (round_away(places) if aligns else places).astype(np.int64).clip(0, side - 1)

    rows, columns = map(sources, node.input().shape[1:3], node.output.shape[1:3])
    return Rule(lambda image: image[:, rows][:, :, columns])
