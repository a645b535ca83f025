"""Compute a power, and publish it in a job's folder or hand it to a command."""

from collections.abc import Callable
from typing import Any, TypeVar

from tilewright.gemm.sparse.arrays import published_type
from tilewright.kinds.power.chain import Chain, Power
from tilewright.kinds.power.products import PowerStep
from tilewright.kinds.power.report import warnings_of
from tilewright.kinds.product.direct import CheckedProduct
from tilewright.kinds.product.ingest import ProductStep
from tilewright.kinds.product.matrices import with_repairs
from tilewright.kinds.product.record import Record
from tilewright.kinds.product.replay import publish
from tilewright.kinds.product.results import Values
from tilewright.kinds.product.sparse_results import SparseValues
from tilewright.native.heap import keep_heap_small
from tilewright.replay.probabilistic import ERROR_BOUND
from tilewright.store.sparse.tensor import SparseTensor
from tilewright.store.tensors import Tensor

Delivered = TypeVar("Delivered")


def run(step: PowerStep) -> None:
    keep_heap_small()
    chain = Chain(step)

    def work() -> None:
        power = chain.finish()
        if step.shard is None:
            values = _values(step, chain.tensor_of(power))
            step.write_json("power.json", {"format": "tilewright.power/1", **_fields(step, power, values)})
            publish(step, {"product": values})

    with_repairs(step, work, chain.forget)


def deliver(
    step: PowerStep, write: Callable[[ProductStep, dict[str, Values]], Delivered]
) -> tuple[CheckedProduct, Delivered]:
    chain, record = Chain(step, alone=True), Record.of(step)

    def work() -> tuple[CheckedProduct, Delivered]:
        values = _values(step, chain.tensor_of(power := chain.finish()))
        fields = _fields(step, power, values)
        answer = CheckedProduct.of(record, fields, warnings_of(record, fields))
        return answer, write(step, {"product": values})

    return with_repairs(step, work, chain.forget)


def _values(step: PowerStep, tensor: Tensor | SparseTensor) -> Values:
    system = step.settings.system
    if isinstance(tensor, SparseTensor):
        return SparseValues(tensor, tensor.shape, published_type(system, tensor.extent), tensor.shape)
    return Values.of(tensor, Record.of(step).stacking.shape, system)


def _fields(step: PowerStep, power: Power, values: Values) -> dict[str, Any]:
    """Those of power.json. A wrong result means that the first wrong product passed, so no errors add up."""
    settings, may_wrap = step.settings, any(each["overflow"] == "possible" for each in power.products)
    return {
        "power": power.exponent,
        "verified": True,
        "method": settings.method,
        "error_bound": ERROR_BOUND if settings.method == "probabilistic" and power.products else 0,
        "output_root": values.tensor.root,
        **({"entries": values.tensor.count} if isinstance(values, SparseValues) else {}),
        "overflow": "possible" if may_wrap else "none",
        **({"wrapped": power.first_wrapped is not None} if settings.system.wraps else {}),
        **({"first_wrapped": power.first_wrapped} if power.first_wrapped else {}),
        "products": power.products,
    }
