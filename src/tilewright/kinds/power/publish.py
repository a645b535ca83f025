"""Compute a power, and publish it in a job's folder or hand it to a command."""

from collections.abc import Callable
from typing import Any, TypeVar

from tilewright.kinds.power.chain import Chain, Power, PowerStep
from tilewright.kinds.power.report import warnings_of
from tilewright.kinds.product.direct import CheckedProduct
from tilewright.kinds.product.ingest import ProductStep, store_of
from tilewright.kinds.product.matrices import with_repairs
from tilewright.kinds.product.record import Record
from tilewright.kinds.product.replay import publish
from tilewright.kinds.product.results import Values
from tilewright.native.heap import share_one_heap
from tilewright.replay.probabilistic import ERROR_BOUND

Delivered = TypeVar("Delivered")


def run(step: PowerStep) -> None:
    share_one_heap()
    chain = Chain(step)

    def work() -> None:
        power = chain.finish()
        if step.shard is None:
            step.write_json("power.json", {"format": "tilewright.power/1", **_fields(step, power)})
            publish(step, _results(step, power))

    with_repairs(step, work, chain.forget)


def deliver(
    step: PowerStep, write: Callable[[ProductStep, dict[str, Values]], Delivered]
) -> tuple[CheckedProduct, Delivered]:
    chain, record = Chain(step, alone=True), Record.of(step)

    def work() -> tuple[CheckedProduct, Delivered]:
        fields = _fields(step, power := chain.finish())
        answer = CheckedProduct.of(record, fields, warnings_of(record, fields))
        return answer, write(step, _results(step, power))

    return with_repairs(step, work, chain.forget)


def _results(step: PowerStep, power: Power) -> dict[str, Values]:
    record = Record.of(step)
    return {"product": Values.of(store_of(step).open(power.root), record.stacking.shape, record.system)}


def _fields(step: PowerStep, power: Power) -> dict[str, Any]:
    """Those of power.json. A wrong result means that the first wrong product passed, so no errors add up."""
    settings, may_wrap = step.settings, any(each["overflow"] == "possible" for each in power.products)
    return {
        "power": power.exponent,
        "verified": True,
        "method": settings.method,
        "error_bound": ERROR_BOUND if settings.method == "probabilistic" and power.products else 0,
        "output_root": power.root,
        "overflow": "possible" if may_wrap else "none",
        **({"wrapped": power.first_wrapped is not None} if settings.system.wraps else {}),
        **({"first_wrapped": power.first_wrapped} if power.first_wrapped else {}),
        "products": power.products,
    }
