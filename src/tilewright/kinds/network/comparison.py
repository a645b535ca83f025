"""How a device's dump of one layer differs from what its own input should give."""

import math
from functools import partial
from typing import Any

import numpy as np

from tilewright.arithmetic import layer as quantized
from tilewright.kinds.network.faults import suspects
from tilewright.kinds.network.sentences import in_a_layers_terms
from tilewright.kinds.network.tensors import Given
from tilewright.networks.model import Layer
from tilewright.networks.node import Array
from tilewright.networks.products import Multiply, operands
from tilewright.replay.diagnosis.arrays import Operands, find_cause
from tilewright.replay.diagnosis.pattern import LISTED_RANGES
from tilewright.replay.diagnosis.sentences import worded_lines, worded_place

_LISTED_MISMATCHES = 10
_AXES = {"batches": "image", "rows": "row", "columns": "column", "channels": "channel"}


def compare(
    layer: Layer, inputs: list[Array], expected: Array, dump: Given, unseen: list[int], multiply: Multiply
) -> dict[str, Any]:
    """A layer's fields in network.json. `unseen` are the layers without dumps that made its inputs."""
    is_wrong = np.asarray((dump.values != expected) | dump.undefined)
    places = np.flatnonzero(is_wrong)
    fields = {
        "matches": not len(places),
        "dump": dump.name.rpartition("/")[2],
        "elements_checked": expected.size,
        "mismatch_count": len(places),
    }
    if len(places):
        fields["first_mismatches"] = [
            _mismatch(place, expected, dump) for place in places[:_LISTED_MISMATCHES]
        ]
        axes, sentence = _locate(is_wrong.reshape(as_image(expected.shape)))
        cause = _cause(layer, inputs, expected, dump, multiply)
        lines = [*map(in_a_layers_terms, cause["lines"]), sentence, *_doubts(unseen)]
        fields["diagnosis"] = {**axes, **cause, "undumped_layers": unseen, "lines": lines}
    return fields


def as_image(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Batches, rows, columns and channels. A matrix is rows by channels, in one column."""
    if len(shape) < 4:
        *outer, channels = shape or (1,)
        return 1, *(*outer, 1, 1)[:2], channels
    return math.prod(shape[:-3]), *shape[-3:]


def _cause(
    layer: Layer, inputs: list[Array], expected: Array, dump: Given, multiply: Multiply
) -> dict[str, Any]:
    found, product = dump.values, None
    if expected.dtype.kind == "f":
        # By their bits. Adding zero makes −0 and 0 alike.
        expected, found = ((each.astype(np.float32) + 0).view(np.int32) for each in (expected, found))
    if given := layer.convolution:
        offsets = ([given.input_zero], [given.weight_zero], given.bias)
        left_zero, right_zero, bias = (
            quantized.Parameter(np.array(each, given.bias.dtype)) for each in offsets
        )
        product = Operands(
            *operands(given, inputs[0]), quantized.Layer(left_zero, right_zero, bias, given.requantize)
        )
    return find_cause(expected, found, dump.undefined, product, partial(suspects, layer, inputs, multiply))


def _mismatch(place: int, expected: Array, dump: Given) -> dict[str, Any]:
    found = dump.values.flat[place].item()
    return {
        "position": [int(each) for each in np.unravel_index(place, expected.shape)],
        "expected": expected.flat[place].item(),
        "found": found if math.isfinite(found) and not dump.undefined.flat[place] else None,
    }


def _locate(is_wrong: Array) -> tuple[dict[str, Any], str]:
    axes, parts = {}, list[str]()
    for axis, (name, noun) in enumerate(_AXES.items()):
        flags = np.asarray(np.moveaxis(is_wrong, axis, 0).any((1, 2, 3)))
        axes[name] = _summary(flags)
        if len(flags) > 1 or (name == "channels" and not parts):
            parts.append(worded_lines(noun, axes[name], int(np.flatnonzero(flags)[-1]) + 1, len(flags)))
    return axes, worded_place(int(is_wrong.sum()), "; ".join(parts))


def _summary(flags: Array) -> dict[str, Any]:
    ranges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
    steps = np.unique(np.diff(ranges, axis=0))
    stride = int(steps[0]) if len(ranges) > 2 and len(steps) == 1 else None
    return {"count": int(flags.sum()), "ranges": ranges[:LISTED_RANGES].tolist(), "stride": stride}


def _doubts(unseen: list[int]) -> list[str]:
    if not unseen:
        return []
    is_run = len(unseen) == unseen[-1] - unseen[0] + 1 > 2
    listed = f"{unseen[0]} to {unseen[-1]}" if is_run else ", ".join(map(str, unseen))
    return [f"The fault may also lie in layer{'s' * (len(unseen) > 1)} {listed}, whose output has no dump."]
