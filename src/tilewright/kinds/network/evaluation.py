"""Running a network twice over: on its own values for the golden data, and on a device's to check those."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any

import numpy as np

from tilewright.errors import TilewrightError, VerificationError
from tilewright.gemm.matmul import matmul
from tilewright.kinds.network.comparison import compare
from tilewright.kinds.network.tensors import Given
from tilewright.networks.model import Layer, Network, naming_faults
from tilewright.networks.node import Array
from tilewright.networks.products import Multiply, product_shape
from tilewright.progress import Progress
from tilewright.replay.convolution import count_mismatches

_MOST_NAMED = 8


@dataclass(frozen=True)
class Evaluated:
    """`arrays` are the golden data, by the stems of their files. `comparison` has fields of network.json."""

    layer: Layer
    arrays: dict[str, Array] = field(default_factory=dict)
    comparison: dict[str, Any] = field(default_factory=dict)


def input_stem(position: int) -> str:
    return f"input_{position}" if position else "input"


def multiply_adds(layer: Layer) -> int:
    return prod(product_shape(layer.convolution)) if layer.convolution else 0


def check_coverage(network: Network, dumped: Mapping[int, object]) -> list[str]:
    """A warning about the layers that have no rule. It is an error if another layer cannot do without one."""
    lacking = [layer for layer in network.layers if not layer.rule]
    if len(lacking) == len(network.layers):
        raise TilewrightError(
            f"{network.name}: has no operator that can be computed: {_named(lacking) or 'it is empty'}. "
            "Give a model with int8 quantization, from before any compiler for an accelerator."
        )
    needed = {number for layer in network.layers for number in layer.reads} - dumped.keys()
    missing = [
        f"{layer.index}{f'_{position}' * bool(position)}.npy"
        for layer in lacking
        for position, number in enumerate(layer.writes)
        if number in needed
    ]
    if missing:
        raise TilewrightError(
            f"{network.name}: has operators that cannot be computed: {_named(lacking)}. To go on with the "
            f"layers after them, give their outputs in `dumps`, as {_first_few(missing)}."
        )
    return [f"not computed, and so not checked: {_named(lacking)}"] if lacking else []


def evaluate(
    network: Network, inputs: Sequence[Array], dumps: Mapping[int, Given], threads: int, progress: Progress
) -> Iterator[Evaluated]:
    """Where a tensor has no dump, the device is taken to have computed it rightly from what it had."""
    multiply = partial(matmul, threads=threads)
    golden = network.constants | dict(zip(network.inputs, inputs, strict=True))
    device = dict(golden)
    # For each tensor, the layers that made it since the last dumps.
    unseen: dict[int, set[int]] = defaultdict(set)
    needed = {number for layer in network.layers for number in layer.reads}
    done, total = 0, sum(map(multiply_adds, network.layers))
    for layer in network.layers:
        if not layer.rule:
            for number in needed.intersection(layer.writes):
                golden[number] = device[number] = dumps[number].checked(network.file.tensors[number])
            yield Evaluated(layer)
            continue
        ours, theirs = ([values[number] for number in layer.reads] for values in (golden, device))
        with naming_faults(network.name, layer.node):
            results = _replayed(layer, ours, multiply)
            is_alike = all(map(np.array_equal, ours, theirs))
            expected = (results if is_alike else _replayed(layer, theirs, multiply))["output"]
        output, before = layer.writes[0], set[int]().union(*(unseen[number] for number in layer.reads))
        golden[output], device[output], comparison = results["output"], expected, {}
        if dump := dumps.get(output):
            comparison = compare(layer, theirs, expected, dump, sorted(before), multiply)
            device[output] = np.where(dump.undefined, expected, dump.values.astype(expected.dtype))
        else:
            unseen[output] = {*before, layer.index}
        named = {input_stem(position): values for position, values in enumerate(ours)}
        yield Evaluated(layer, named | layer.rule.parameters | results, comparison)
        progress(done := done + multiply_adds(layer), total)


def _replayed(layer: Layer, inputs: Sequence[Array], multiply: Multiply) -> dict[str, Array]:
    results = layer.run(inputs, multiply)
    if layer.convolution and (wrong := count_mismatches(layer.convolution, inputs[0], **results)):
        raise VerificationError(
            f"replay disagrees with the kernel on {wrong:,} elements, so nothing is published. "
            "Run it again: if this stays, it is a fault in Tilewright, and otherwise in this machine."
        )
    return results


def _named(layers: Sequence[Layer]) -> str:
    indices = defaultdict(list)
    for layer in layers:
        indices[layer.label].append(str(layer.index))
    return "; ".join(
        f"{label} (layer{'s' * (len(found) > 1)} {_first_few(found)})" for label, found in indices.items()
    )


def _first_few(words: Sequence[str]) -> str:
    rest = len(words) - _MOST_NAMED
    return ", ".join(words[:_MOST_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")
