"""A job's inputs as the later stages find them in the store, put back when they are damaged."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from tilewright.arithmetic.layer import Layer
from tilewright.errors import TilewrightError
from tilewright.formats.units import MIB
from tilewright.kinds.product.ingest import ProductStep, copy_foreign, ingest, store_of
from tilewright.kinds.product.parameters import layer_bytes, load_layer
from tilewright.kinds.product.record import Record
from tilewright.kinds.product.settings import ImageJob
from tilewright.kinds.product.sources import PARAMETER_KEYS
from tilewright.kinds.product.tiling import tiled_operands
from tilewright.store.expression import Expression
from tilewright.store.sparse.tensor import SparseTensor
from tilewright.store.tensors import DamagedTensorError, Tensor
from tilewright.store.tiled import AnyTensor, open_tiled

_LAYER_SHARE_OF_BUDGET = 4

Result = TypeVar("Result")


def input_of(step: ProductStep, key: str) -> AnyTensor:
    return Record.of(step).inputs[key].open(store_of(step), step.settings.memory)


def sparse_input_of(step: ProductStep, key: str) -> SparseTensor:
    return SparseTensor.open(store_of(step), Record.of(step).inputs[key].segments or "")


def computed_results(step: ProductStep) -> list[AnyTensor]:
    """The sums, and any requantized values. A claim stands for the last."""
    computed, store = step.read_json("gemm.json") if "gemm" in step.earlier else {}, store_of(step)
    if "output_tiles" in computed:
        return [open_tiled(store, computed["output_tiles"], computed["output_root"], step.settings.memory)]
    return [store.open(root) for root in Record.of(step).result_roots(computed)]


def expression_of(step: ProductStep, layer: Layer | None = None) -> Expression:
    record = Record.of(step)
    left, right = record.inputs["left"], record.inputs["right"]
    tensors = input_of(step, "left"), input_of(step, "right")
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
    keys = {
        root: key
        for key, stored in record.inputs.items()
        for root in (stored.root, stored.undefined, stored.segments)
    }
    restored: set[str] = set()
    recomputed: set[str] = set()
    while True:
        try:
            return work()
        except DamagedTensorError as damage:
            root, path = damage.root, damage.path
            # A product that equals an input has that input's root, but tiles of its own.
            is_input = root in keys and root not in restored
            if not is_input and (recompute is None or root in recomputed):
                raise
            (restored if is_input else recomputed).add(root)
        # Out here the failed work's buffers are free again.
        step.say(f"{step.label}: restoring {path}, which is missing or damaged")
        if recompute and not is_input:
            with_repairs(step, recompute)
            continue
        # A receipt must be the same whether or not anything had to be restored.
        repair = replace(step, read=dict(step.read))
        try:
            if isinstance(step.settings, ImageJob):
                copy_foreign(repair, root)
            elif record.inputs[keys[root]].tiles:
                for key, operand in (tiled_operands(repair) or {}).items():
                    if record.inputs[key].root == root:
                        operand.restore()
            else:
                ingest(repair, keys[root], record.stacking)
        except TilewrightError as error:
            raise TilewrightError(f"{path}: is damaged and cannot be restored. {error}") from None
