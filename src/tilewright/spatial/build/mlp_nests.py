"""The learner's constants, first weights and loop nests, which are the same on one core and on many."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilewright.spatial.build.mlp_settings import CLASSES, MlpSettings
from tilewright.spatial.program.nodes import Instruction, Node, Operand, assign, at, compute, repeat

PRODUCT, SUM, _CONDITION, BEST, LABEL = (at("s", index) for index in range(5))
_ZERO, _ONE, _FOUR, _HALF, _STEP = (at("k", index) for index in range(5))
CLASS = [at("k", 5 + label) for label in range(CLASSES)]
_BETA1, _REST1, _BETA2, _REST2, _EPSILON, _TINY = (at("k", index) for index in range(15, 21))
_Z1, _Z2, _Z3 = (at("z", index) for index in range(3))


def working_sizes(settings: MlpSettings) -> dict[str, int]:
    """The words of the regions that a training step works in."""
    features, width, batch = settings.features, settings.width, settings.batch
    parameters = {"w1": features * width, "b1": width, "w2": width * CLASSES, "b2": CLASSES}
    sizes = {"s": 5, "k": 21 if settings.is_adam else 15, **parameters}
    sizes |= {"h": batch * width, "d1": batch * width, "d2": batch * CLASSES}
    if settings.is_adam:
        sizes |= {moment + name: words for name, words in parameters.items() for moment in "mv"}
        sizes["z"] = 3
    return sizes


def _bits(values: ArrayLike) -> NDArray[np.uint32]:
    return np.asarray(values).astype(np.float32).view(np.uint32)


def first_values(settings: MlpSettings) -> dict[str, NDArray[np.uint32]]:
    """The bits of the constants, of the two matrices of weights, and of Adam's bias corrections."""
    random = np.random.Generator(np.random.PCG64(settings.seed))
    constants = [
        _bits([0.0, 1.0, 4.0, 0.5, settings.rate / settings.batch]),
        np.arange(CLASSES, dtype=np.uint32),
    ]
    if settings.is_adam:
        constants.append(_bits([0.9, 0.1, 0.999, 0.001, 1e-8, 1e-6]))
    contents = {"k": np.concatenate(constants)}
    for name, rows, columns in (("w1", settings.features, settings.width), ("w2", settings.width, CLASSES)):
        contents[name] = _bits(random.uniform(-1 / math.sqrt(rows), 1 / math.sqrt(rows), (rows, columns)))
    if settings.is_adam:
        # Powers in binary64, rounded once: single-precision `pow` differs between platforms.
        bases = [float(np.float32(beta)) for beta in (0.9, 0.999)]
        powers = [base**step for step in range(1, settings.steps + 1) for base in bases]
        contents["bc"] = _bits(np.float32(1) - np.array(powers).astype(np.float32))
    return contents


def literals(region: str, bits: NDArray[np.uint32]) -> list[Instruction]:
    return [assign(Operand(region, index), word) for index, word in enumerate(bits.ravel().tolist())]


def normalize(pixel: Operand, scaled: Operand, result: Operand) -> list[Node]:
    return [compute("mul", scaled, pixel, _FOUR), compute("sub", result, scaled, _HALF)]


def one_hot(label: Operand, of_class: Operand, result: Operand) -> list[Node]:
    matches = Instruction("cmp", _CONDITION, (label, of_class), predicate="eq")
    return [matches, compute("select", result, _CONDITION, _ONE, _ZERO)]


def keep_best(output: Operand, of_class: Operand) -> list[Node]:
    """The running maximum of the outputs, and its class. Ties keep the earlier."""
    if of_class == CLASS[0]:
        return [compute("copy", BEST, output), compute("copy", LABEL, of_class)]
    return [
        compute("cmp", _CONDITION, BEST, output),
        compute("select", BEST, _CONDITION, output, BEST),
        compute("select", LABEL, _CONDITION, of_class, LABEL),
    ]


def accumulate(term: Operand) -> Instruction:
    return compute("add", SUM, SUM, term)


def dot(variable: str, count: int, left: Operand, right: Operand) -> list[Node]:
    return [
        assign(SUM, 0),
        repeat(variable, count, compute("mul", PRODUCT, left, right), accumulate(PRODUCT)),
    ]


def _total(variable: str, count: int, term: Operand) -> list[Node]:
    return [assign(SUM, 0), repeat(variable, count, accumulate(term))]


def _gate(value: Operand, result: Operand) -> list[Node]:
    return [compute("cmp", _CONDITION, _ZERO, value), compute("select", result, _CONDITION, SUM, _ZERO)]


def hidden_layer(settings: MlpSettings, pixel: Operand, activation: Operand) -> Node:
    weighted = dot("f", settings.features, pixel, at("w1", f=settings.width, h=1))
    return repeat("h", settings.width, *weighted, accumulate(at("b1", h=1)), *_gate(SUM, activation))


class Gradients(NamedTuple):
    """The loop nests of the backward pass. Only `of_output_bias` involves no hidden unit."""

    of_units: list[Node]
    of_output_bias: Node


def gradient_nests(settings: MlpSettings, x: Operand, corrections: Operand) -> Gradients:
    """`x` is the batch's pixel `f` of example `b`, and `corrections` the first of this step's two."""
    features, width, batch = settings.features, settings.width, settings.batch
    w1, b1, w2, b2 = at("w1", f=width, h=1), at("b1", h=1), at("w2", h=CLASSES, c=1), at("b2", c=1)
    hidden, d1, d2 = at("h", b=width, h=1), at("d1", b=width, h=1), at("d2", b=CLASSES, c=1)
    update = partial(_update, settings, corrections)
    of_units: list[Node] = [
        repeat("b", batch, repeat("h", width, *dot("c", CLASSES, d2, w2), *_gate(hidden, d1))),
        repeat("f", features, repeat("h", width, *dot("b", batch, x, d1), *update(w1))),
        repeat("h", width, *_total("b", batch, d1), *update(b1)),
        repeat("h", width, repeat("c", CLASSES, *dot("b", batch, hidden, d2), *update(w2))),
    ]
    return Gradients(of_units, repeat("c", CLASSES, *_total("b", batch, d2), *update(b2)))


def _update(settings: MlpSettings, corrections: Operand, weight: Operand) -> list[Instruction]:
    """One step on a parameter whose gradient is in the accumulator."""
    if not settings.is_adam:
        return [compute("mul", PRODUCT, _STEP, SUM), compute("sub", weight, weight, PRODUCT)]
    mean, variance = (weight._replace(region=moment + weight.region) for moment in "mv")
    first_bias, second_bias = corrections, corrections._replace(offset=corrections.offset + 1)
    newton_step = [
        compute("div", _Z1, _Z2, _Z3),
        compute("add", _Z1, _Z3, _Z1),
        compute("mul", _Z3, _HALF, _Z1),
    ]
    return [
        compute("mul", _Z1, _BETA1, mean),
        compute("mul", _Z2, _REST1, SUM),
        compute("add", mean, _Z1, _Z2),
        compute("mul", _Z1, _BETA2, variance),
        compute("mul", _Z2, _REST2, SUM),
        compute("mul", _Z2, _Z2, SUM),
        compute("add", variance, _Z1, _Z2),
        compute("div", _Z2, variance, second_bias),
        compute("add", _Z3, _Z2, _TINY),
        *newton_step * settings.sqrt_steps,
        compute("div", _Z1, mean, first_bias),
        compute("add", _Z3, _Z3, _EPSILON),
        compute("mul", _Z1, _STEP, _Z1),
        compute("div", _Z1, _Z1, _Z3),
        compute("sub", weight, weight, _Z1),
    ]
