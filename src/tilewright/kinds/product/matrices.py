"""A job's inputs as the later stages find them in the store, put back when they are damaged."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from tilewright.arithmetic.expression import Expression
from tilewright.arithmetic.layer import Layer
from tilewright.errors import TilewrightError
from tilewright.formats.units import MIB
from tilewright.kinds.product.ingest import ProductStep, copy_foreign, ingest, store_of
from tilewright.kinds.product.parameters import layer_bytes, load_layer
from tilewright.kinds.product.record import Record
from tilewright.kinds.product.settings import ImageJob
from tilewright.kinds.product.sources import PARAMETER_KEYS
from tilewright.store.tensors import DamagedTensorError, Tensor

_LAYER_SHARE_OF_BUDGET = 4

Result = TypeVar("Result")


def expression_of(step: ProductStep, layer: Layer | None = None) -> Expression:
    record = Record.of(step)
    store, left, right = store_of(step), record.inputs["left"], record.inputs["right"]
    tensors = store.open(left.root), store.open(right.root)
    return Expression.of(*tensors, record.system, left_shape=left.shape, right_shape=right.shape, layer=layer)


def parameters_of(step: ProductStep) -> dict[str, Tensor]:
    """A layer's, which are held in memory whole. Refuses those that would take too much of the budget."""
    inputs = Record.of(step).inputs
    tensors = {key: store_of(step).open(inputs[key].root) for key in PARAMETER_KEYS if key in inputs}
    least = _LAYER_SHARE_OF_BUDGET * layer_bytes(tensors)
    if least > step.settings.memory:
        raise TilewrightError(
            "Zero points, bias and scales may take a quarter of `memory`, and these take more. "
            f"Set `memory: {-(-least // MIB)}MiB` or more."
        )
    return tensors


def layer_of(step: ProductStep) -> Layer:
    return load_layer(parameters_of(step), step.settings.requantize)


def with_repairs(
    step: ProductStep, work: Callable[[], Result], recompute: Callable[[], object] | None = None
) -> Result:
    """Do `work`. A matrix found damaged is restored once: an input from its source, others by `recompute`."""
    record = Record.of(step)
    keys = {root: key for key, stored in record.inputs.items() for root in (stored.root, stored.undefined)}
    restored = set()
    while True:
        try:
            return work()
        except DamagedTensorError as damage:
            if damage.root in restored or not (damage.root in keys or recompute):
                raise
            restored.add(damage.root)
            root, path = damage.root, damage.path
        # Out here the failed work's buffers are free again.
        step.say(f"{step.label}: restoring {path}, which is missing or damaged")
        if recompute and root not in keys:
            with_repairs(step, recompute)
            continue
        # A receipt must be the same whether or not anything had to be restored.
        repair = replace(step, read=dict(step.read))
        try:
            if isinstance(step.settings, ImageJob):
                copy_foreign(repair, root)
            else:
                ingest(repair, keys[root], record.stacking)
        except TilewrightError as error:
            raise TilewrightError(f"{path}: is damaged and cannot be restored. {error}") from None
