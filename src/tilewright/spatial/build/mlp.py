"""The MLP learner family: programs that train a one-hidden-layer network on their tape and then predict."""

from collections.abc import Iterator
from typing import Any

from tilewright.errors import TilewrightError
from tilewright.spatial.build import mlp_nests as nests
from tilewright.spatial.build.mlp_nests import CLASS, LABEL, SUM, accumulate, dot, hidden_layer
from tilewright.spatial.build.mlp_settings import CLASSES, MlpSettings
from tilewright.spatial.machine import CAPACITY_WORDS
from tilewright.spatial.program.model import BINARY32, MAX_INSTRUCTIONS, SerialProgram, make_program
from tilewright.spatial.program.nodes import Node, Region, assign, at, compute, measure, receive, repeat, send


def check_mlp(settings: MlpSettings) -> None:
    """Refuses a learner that cannot be built, without building it."""
    settings.check()
    if (words := sum(region.words for region in _regions(settings))) > CAPACITY_WORDS:
        raise TilewrightError(
            f"mlp: the program would need {words:,} words, and the chip has {CAPACITY_WORDS:,}. "
            "Lower train, features, batch or width."
        )
    # A quarter of the format's limit leaves room for clearing, and for many cores' copying.
    if measure(_learning(settings)).instructions > MAX_INSTRUCTIONS // 4:
        raise TilewrightError(
            "mlp: the program would execute 2^58 instructions or more, the limit. Lower epochs, train or "
            "width."
        )


def build_mlp(settings: MlpSettings) -> SerialProgram:
    """The learner with these settings. Its tape is training pixels, training labels, then test pixels."""
    check_mlp(settings)
    regions = _regions(settings)
    body = [
        *(repeat("init", region.words, assign(at(region.name, init=1), 0)) for region in regions),
        *(node for name, bits in nests.first_values(settings).items() for node in nests.literals(name, bits)),
        *_learning(settings),
    ]
    return make_program(BINARY32, regions, body, describe_mlp(settings), name="mlp")


def _regions(settings: MlpSettings) -> list[Region]:
    features, train = settings.features, settings.train
    sizes = nests.working_sizes(settings) | {
        "x": train * features,
        "labels": train,
        "target": train * CLASSES,
    }
    sizes |= {"q": features * (1 if settings.stream_queries else settings.test), "bc": 2 * settings.steps}
    early, late = ("q", "") if settings.stream_queries else ("", "q")
    order = f"s k {early} w1 b1 w2 b2 h d1 d2 x labels target {late}"
    if settings.is_adam:
        order += " mw1 vw1 mb1 vb1 mw2 vw2 mb2 vb2 bc z"
    return [Region(name, sizes[name]) for name in order.split()]


def _learning(settings: MlpSettings) -> list[Node]:
    return [
        *_load(settings),
        repeat("epoch", settings.epochs, repeat("batch", settings.batches, *_training_step(settings))),
        repeat("query", settings.test, *_prediction(settings)),
    ]


def _normalize(region: str, variable: str, words: int) -> Node:
    pixel = at(region, **{variable: 1})
    return repeat(variable, words, *nests.normalize(pixel, pixel, pixel))


def _load(settings: MlpSettings) -> Iterator[Node]:
    inputs = {"x": settings.train * settings.features, "labels": settings.train}
    if not settings.stream_queries:
        inputs["q"] = settings.test * settings.features
    for name, words in inputs.items():
        yield repeat("recv_i", words, receive(at(name, recv_i=1)))
    yield from (_normalize(name, "norm_i", words) for name, words in inputs.items() if name != "labels")
    for label in range(CLASSES):
        target = at("target", label, target_i=CLASSES)
        yield repeat(
            "target_i", settings.train, *nests.one_hot(at("labels", target_i=1), CLASS[label], target)
        )


def _training_step(settings: MlpSettings) -> list[Node]:
    features, width, batch = settings.features, settings.width, settings.batch
    x, hidden = at("x", batch=batch * features, b=features, f=1), at("h", b=width, h=1)
    output_error = [
        *dot("h", width, hidden, at("w2", h=CLASSES, c=1)),
        accumulate(at("b2", c=1)),
        compute("sub", at("d2", b=CLASSES, c=1), SUM, at("target", batch=batch * CLASSES, b=CLASSES, c=1)),
    ]
    gradients = nests.gradient_nests(settings, x, at("bc", epoch=2 * settings.batches, batch=2))
    return [
        repeat("b", batch, hidden_layer(settings, x, hidden)),
        repeat("b", batch, repeat("c", CLASSES, *output_error)),
        *gradients.of_units,
        gradients.of_output_bias,
    ]


def _prediction(settings: MlpSettings) -> Iterator[Node]:
    if settings.stream_queries:
        yield repeat("recv_query", settings.features, receive(at("q", recv_query=1)))
        yield _normalize("q", "norm_query", settings.features)
    pixel = at("q", f=1) if settings.stream_queries else at("q", query=settings.features, f=1)
    yield hidden_layer(settings, pixel, at("h", h=1))
    for label in range(CLASSES):
        yield from dot("h", settings.width, at("h", h=1), at("w2", label, h=CLASSES))
        yield accumulate(at("b2", label))
        yield from nests.keep_best(SUM, CLASS[label])
    yield send(LABEL)


def describe_mlp(settings: MlpSettings) -> dict[str, Any]:
    """The metadata, in upstream's wording and order of keys, since the program's hashes cover them."""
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
