"""The faults that need a layer's own rule. Those of any product are in replay/diagnosis."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tilewright.arithmetic.elements import I64
from tilewright.arithmetic.layer import Rounding
from tilewright.errors import TilewrightError
from tilewright.networks.model import Layer
from tilewright.networks.node import Array
from tilewright.networks.products import Multiply, padding
from tilewright.replay.diagnosis.case import Claim, Fault, source_of
from tilewright.replay.diagnosis.rule import Suspect
from tilewright.replay.diagnosis.scaling import fitting_rounding
from tilewright.replay.sources import Source

# The output of a version of the layer, on the device's inputs or on those that are given.
Run = Callable[..., Source]

# Where several fit, the first is named. A device is likelier to have an integer one.
_ROUNDINGS: tuple[Rounding, ...] = ("tflite", "single", "ties-up", "float64", "onnx", "16x8")


def suspects(layer: Layer, inputs: list[Array], multiply: Multiply, claim: Claim) -> Iterator[Suspect]:
    def run(version: Layer, *others: Array) -> Source:
        output = version.run(others or inputs, multiply)["output"]
        return source_of(output.astype(I64).reshape(claim.found.shape))

    for faults in (
        _other_rounding(layer, run, claim),
        _no_activation(layer, run),
        _padded(layer, run, inputs),
    ):
        yield from (Suspect(claim, fault, layer.node.limits()) for fault in faults)


def _other_rounding(layer: Layer, run: Run, claim: Claim) -> Iterator[Fault]:
    faults = []
    for name in _ROUNDINGS if layer.rule and layer.rule.rounding else ():
        with suppress(TilewrightError):  # Some cannot round sums of 64 bits.
            version = Layer.of(replace(layer.node, rounding=name))
            faults.append(Fault("rounding", "", run(version), {"rounding": name}))
    yield from fitting_rounding(claim, faults)


def _no_activation(layer: Layer, run: Run) -> Iterator[Fault]:
    if layer.node.options.get("fused_activation_function"):
        operator = replace(layer.node.operator, options=layer.node.options | {"fused_activation_function": 0})
        sentence = f"The values were not clamped to the activation's {[*layer.node.limits()]}."
        yield Fault("activation", sentence, run(Layer.of(replace(layer.node, operator=operator))))


def _padded(layer: Layer, run: Run, inputs: list[Array]) -> Iterator[Fault]:
    if not (layer.rule and (meant := layer.convolution) and meant.pads):
        return
    margins, zero = padding(meant), meant.input_zero
    versions = {
        f"with 0, and not with its zero point of {zero}": (margins, 0),
        "with the larger half first, where TensorFlow puts it last": ([each[::-1] for each in margins], zero),
    }
    for how, (sides, fill) in versions.items():
        if (sides, fill) != (margins, zero):
            image = np.pad(inputs[0], [(0, 0), *sides, (0, 0)], constant_values=fill)
            rule = replace(layer.rule, how=replace(meant, input_shape=image.shape, pads=False))
            yield Fault(
                "padding", f"The input was padded {how}.", run(replace(layer, rule=rule), image), choices=2
            )
