"""The MLP learner family: programs that train a one-hidden-layer network on their tape and then predict."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tilewright.errors import TilewrightError
from tilewright.spatial.machine import CAPACITY_WORDS
from tilewright.spatial.program.model import BINARY32, Program, make_program
from tilewright.spatial.program.nodes import (
    Instruction,
    Node,
    Operand,
    Region,
    assign,
    at,
    compute,
    receive,
    repeat,
    send,
)

CLASSES = 10
MAX_LITERALS = 1_500_000
MAX_SQRT_STEPS = 1000
_MAX_SIZE = (1 << 31) - 1

_PRODUCT, _SUM, _CONDITION, _BEST, _LABEL = (at("s", index) for index in range(5))
_ZERO, _ONE, _FOUR, _HALF, _STEP = (at("k", index) for index in range(5))
_CLASS = [at("k", 5 + label) for label in range(CLASSES)]
_BETA1, _REST1, _BETA2, _REST2, _EPSILON, _TINY = (at("k", index) for index in range(15, 21))
_Z1, _Z2, _Z3 = (at("z", index) for index in range(3))


@dataclass(frozen=True)
class MlpSettings:
    """The keys of an `mlp` job. `sqrt_steps` matters to Adam only."""

    optimizer: str = "adam"
    features: int = 9
    width: int = 32
    epochs: int = 100
    batch: int = 25
    train: int = 1000
    test: int = 1000
    rate: float = 0.2
    seed: int = 101
    sqrt_steps: int = 12
    stream_queries: bool = True

    def __post_init__(self) -> None:
        self._require("optimizer", self.optimizer in ("adam", "sgd"), "adam or sgd")
        sizes = dict.fromkeys(("features", "width", "epochs", "batch", "train", "test"), _MAX_SIZE)
        for key, most in (sizes | {"sqrt_steps": MAX_SQRT_STEPS}).items():
            value = getattr(self, key)
            self._require(
                key, type(value) is int and 1 <= value <= most, f"a whole number from 1 to {most:,}"
            )
        self._require("seed", type(self.seed) is int and 0 <= self.seed < 1 << 128, "from 0 to 2^128 - 1")
        self._require("rate", type(self.rate) in (int, float) and 0 < self.rate < 1e38, "a number above 0")
        self._require("stream_queries", type(self.stream_queries) is bool, "true or false")
        self._require("batch", self.train % self.batch == 0, f"a divisor of train, which is {self.train}")
        literals = (self.features + CLASSES) * self.width + (2 * self.steps if self.is_adam else 0)
        if literals > MAX_LITERALS:
            raise TilewrightError(
                f"mlp: the program would hold {literals:,} literals, one per weight and two per Adam step, "
                f"and the limit is {MAX_LITERALS:,}. Lower width, features or epochs."
            )
        if (words := sum(region.words for region in _regions(self))) > CAPACITY_WORDS:
            raise TilewrightError(
                f"mlp: the program would need {words:,} words, and the chip has {CAPACITY_WORDS:,}. "
                "Lower train, features, batch or width."
            )

    def _require(self, key: str, holds: bool, wanted: str) -> None:
        if not holds:
            raise TilewrightError(f"mlp.{key}: is {getattr(self, key)!r}. It must be {wanted}.")

    @property
    def is_adam(self) -> bool:
        return self.optimizer == "adam"

    @property
    def batches(self) -> int:
        return self.train // self.batch

    @property
    def steps(self) -> int:
        return self.epochs * self.batches


def build_mlp(settings: MlpSettings) -> Program:
    """The learner with these settings. Its tape is training pixels, training labels, then test pixels."""
    regions = _regions(settings)
    body = [
        *(repeat("init", region.words, assign(at(region.name, init=1), 0)) for region in regions),
        *_literals(settings),
        *_load(settings),
        repeat("epoch", settings.epochs, repeat("batch", settings.batches, *_training_step(settings))),
        repeat("query", settings.test, *_prediction(settings)),
    ]
    return make_program(BINARY32, regions, body, _metadata(settings), name="mlp")


def _regions(settings: MlpSettings) -> list[Region]:
    features, width, batch, train = settings.features, settings.width, settings.batch, settings.train
    parameters = {"w1": features * width, "b1": width, "w2": width * CLASSES, "b2": CLASSES}
    sizes = {"s": 5, "k": 21 if settings.is_adam else 15}
    if settings.stream_queries:
        sizes["q"] = features
    sizes |= parameters | {"h": batch * width, "d1": batch * width, "d2": batch * CLASSES}
    sizes |= {"x": train * features, "labels": train, "target": train * CLASSES}
    if not settings.stream_queries:
        sizes["q"] = settings.test * features
    if settings.is_adam:
        sizes |= {moment + name: words for name, words in parameters.items() for moment in "mv"}
        sizes |= {"bc": 2 * settings.steps, "z": 3}
    return [Region(name, words) for name, words in sizes.items()]


def _bits(values: ArrayLike) -> list[int]:
    words: list[int] = np.asarray(values).astype(np.float32).view(np.uint32).ravel().tolist()
    return words


def _literals(settings: MlpSettings) -> list[Instruction]:
    random = np.random.Generator(np.random.PCG64(settings.seed))
    contents = {"k": [*_bits([0.0, 1.0, 4.0, 0.5, settings.rate / settings.batch]), *range(CLASSES)]}
    for name, rows, columns in (("w1", settings.features, settings.width), ("w2", settings.width, CLASSES)):
        contents[name] = _bits(random.uniform(-1 / math.sqrt(rows), 1 / math.sqrt(rows), (rows, columns)))
    if settings.is_adam:
        contents["k"] += _bits([0.9, 0.1, 0.999, 0.001, 1e-8, 1e-6])
        # Powers in binary64, rounded once: single-precision `pow` differs between platforms.
        bases = [float(np.float32(beta)) for beta in (0.9, 0.999)]
        powers = [base**step for step in range(1, settings.steps + 1) for base in bases]
        contents["bc"] = _bits(np.float32(1) - np.array(powers).astype(np.float32))
    return [
        assign(Operand(name, i), bits) for name, words in contents.items() for i, bits in enumerate(words)
    ]


def _normalize(pixel: Operand) -> list[Node]:
    return [compute("mul", pixel, pixel, _FOUR), compute("sub", pixel, pixel, _HALF)]


def _load(settings: MlpSettings) -> Iterator[Node]:
    inputs = {"x": settings.train * settings.features, "labels": settings.train}
    if not settings.stream_queries:
        inputs["q"] = settings.test * settings.features
    for name, words in inputs.items():
        yield repeat("recv_i", words, receive(at(name, recv_i=1)))
    for name, words in inputs.items():
        if name != "labels":
            yield repeat("norm_i", words, *_normalize(at(name, norm_i=1)))
    for label in range(CLASSES):
        matches = Instruction("cmp", _CONDITION, (at("labels", target_i=1), _CLASS[label]), predicate="eq")
        one_hot = compute("select", at("target", label, target_i=CLASSES), _CONDITION, _ONE, _ZERO)
        yield repeat("target_i", settings.train, matches, one_hot)


def _accumulate(term: Operand) -> Instruction:
    return compute("add", _SUM, _SUM, term)


def _dot(variable: str, count: int, left: Operand, right: Operand) -> list[Node]:
    return [
        assign(_SUM, 0),
        repeat(variable, count, compute("mul", _PRODUCT, left, right), _accumulate(_PRODUCT)),
    ]


def _total(variable: str, count: int, term: Operand) -> list[Node]:
    return [assign(_SUM, 0), repeat(variable, count, _accumulate(term))]


def _gate(value: Operand, result: Operand) -> list[Node]:
    return [compute("cmp", _CONDITION, _ZERO, value), compute("select", result, _CONDITION, _SUM, _ZERO)]


def _hidden_layer(settings: MlpSettings, pixel: Operand, activation: Operand) -> Node:
    weighted = _dot("f", settings.features, pixel, at("w1", f=settings.width, h=1))
    return repeat("h", settings.width, *weighted, _accumulate(at("b1", h=1)), *_gate(_SUM, activation))


def _training_step(settings: MlpSettings) -> list[Node]:
    features, width, batch = settings.features, settings.width, settings.batch
    x = at("x", batch=batch * features, b=features, f=1)
    y = at("target", batch=batch * CLASSES, b=CLASSES, c=1)
    w1, b1, w2, b2 = at("w1", f=width, h=1), at("b1", h=1), at("w2", h=CLASSES, c=1), at("b2", c=1)
    hidden, d1, d2 = at("h", b=width, h=1), at("d1", b=width, h=1), at("d2", b=CLASSES, c=1)
    output_error = [*_dot("h", width, hidden, w2), _accumulate(b2), compute("sub", d2, _SUM, y)]
    return [
        repeat("b", batch, _hidden_layer(settings, x, hidden)),
        repeat("b", batch, repeat("c", CLASSES, *output_error)),
        repeat("b", batch, repeat("h", width, *_dot("c", CLASSES, d2, w2), *_gate(hidden, d1))),
        repeat("f", features, repeat("h", width, *_dot("b", batch, x, d1), *_update(settings, w1))),
        repeat("h", width, *_total("b", batch, d1), *_update(settings, b1)),
        repeat("h", width, repeat("c", CLASSES, *_dot("b", batch, hidden, d2), *_update(settings, w2))),
        repeat("c", CLASSES, *_total("b", batch, d2), *_update(settings, b2)),
    ]


def _update(settings: MlpSettings, weight: Operand) -> list[Instruction]:
    """One step on a parameter whose gradient is in the accumulator."""
    if not settings.is_adam:
        return [compute("mul", _PRODUCT, _STEP, _SUM), compute("sub", weight, weight, _PRODUCT)]
    mean, variance = (weight._replace(region=moment + weight.region) for moment in "mv")
    first_bias, second_bias = (at("bc", index, epoch=2 * settings.batches, batch=2) for index in range(2))
    newton_step = [
        compute("div", _Z1, _Z2, _Z3),
        compute("add", _Z1, _Z3, _Z1),
        compute("mul", _Z3, _HALF, _Z1),
    ]
    return [
        compute("mul", _Z1, _BETA1, mean),
        compute("mul", _Z2, _REST1, _SUM),
        compute("add", mean, _Z1, _Z2),
        compute("mul", _Z1, _BETA2, variance),
        compute("mul", _Z2, _REST2, _SUM),
        compute("mul", _Z2, _Z2, _SUM),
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


def _prediction(settings: MlpSettings) -> Iterator[Node]:
    if settings.stream_queries:
        yield repeat("recv_query", settings.features, receive(at("q", recv_query=1)))
        yield repeat("norm_query", settings.features, *_normalize(at("q", norm_query=1)))
    pixel = at("q", f=1) if settings.stream_queries else at("q", query=settings.features, f=1)
    yield _hidden_layer(settings, pixel, at("h", h=1))
    for label in range(CLASSES):
        yield from _dot("h", settings.width, at("h", h=1), at("w2", label, h=CLASSES))
        yield _accumulate(at("b2", label))
        if label == 0:
            yield compute("copy", _BEST, _SUM)
            yield compute("copy", _LABEL, _CLASS[label])
        else:
            yield compute("cmp", _CONDITION, _BEST, _SUM)
            yield compute("select", _BEST, _CONDITION, _SUM, _BEST)
            yield compute("select", _LABEL, _CONDITION, _CLASS[label], _LABEL)
    yield send(_LABEL)


def _metadata(settings: MlpSettings) -> dict[str, Any]:
    """The wording and the order of keys are upstream's, since the program's hashes cover them."""
    optimizer = "Adam" if settings.is_adam else "SGD"
    metadata: dict[str, Any] = {
        "algorithm": f"ordered-FP32 {settings.features}-H-10 ReLU squared-error minibatch {optimizer}",
        "width": settings.width,
        "epochs": settings.epochs,
        "learning_rate": float(settings.rate),
        "seed": settings.seed,
        "train_examples": settings.train,
        "test_examples": settings.test,
        "batch_size": settings.batch,
        "training_order": "fixed cyclic supplied-row order, no shuffle",
        "tape": "train pixels FP32 bits, train labels uint32, test pixels FP32 bits",
        "normalization": "x*float32(4)-float32(0.5)",
        "gradient_lowering": "stream gradient entries after all delta1 values computed; "
        "pre-update dependencies preserved",
        "initialization": "all scratch explicitly zeroed (charged); "
        "seeded initial weights set as raw FP32 literals",
    }
    if settings.stream_queries:
        metadata["features"] = settings.features
        metadata["stream_queries"] = True
        metadata["query_layout"] = (
            "one query immediately after hot scalars/constants; "
            "receive, normalize, infer, and send after training"
        )
    if settings.is_adam:
        metadata["optimizer"] = {
            "name": "adam",
            "beta1": 0.9,
            "beta2": 0.999,
            "epsilon": 1e-8,
            "step": "learning_rate/batch as one FP32 scalar",
            "bias_correction": "global minibatch step t >= 1; per-step divisors 1-beta1**t and 1-beta2**t",
            "state": "zero-initialized m and v arrays per parameter; div FP32 primitive",
            "sqrt": f"Newton-Raphson y0 = x + 1e-6, K = {settings.sqrt_steps}, y = 0.5*(y + x/y); "
            "add/mul/div only",
        }
    return metadata
