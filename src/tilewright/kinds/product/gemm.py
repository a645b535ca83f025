"""Plan a product, and compute it."""

from dataclasses import asdict
from typing import Any

from tilewright.kinds.product.draft import Draft
from tilewright.kinds.product.engines import Engine, engine_of
from tilewright.kinds.product.ingest import ProductStep
from tilewright.kinds.product.matrices import with_repairs
from tilewright.kinds.product.settings import PLANNED_CHECKPOINTS


def run(step: ProductStep, draft: Draft | None = None) -> None:
    engine = with_repairs(step, lambda: engine_of(step, draft))
    step.write_note(step.folder / PLANNED_CHECKPOINTS, {"checkpoints": with_repairs(step, engine.kept_keys)})
    if step.shard is None:
        engine.write_plan()
    document = with_repairs(step, lambda: _compute(step, engine), engine.mend)
    if step.shard is None:
        step.write_json("gemm.json", document)


def _compute(step: ProductStep, engine: Engine) -> dict[str, Any]:
    document: dict[str, Any] = {}
    if step.shard is None:
        document, metrics = engine.compute()
    else:
        metrics = engine.compute_share()
    step.metrics |= {} if step.later else asdict(metrics)
    return document
