"""Plan a product, compute its blocks and assemble them."""

from dataclasses import asdict
from typing import Any

from tilewright.gemm.checkpoints import checkpoint_keys
from tilewright.gemm.engine import Product, compute_blocks, compute_product
from tilewright.gemm.mfenx.image import image_bytes
from tilewright.gemm.plan import Plan, make_plan
from tilewright.kinds.product.matrices import open_input, store_of, with_repairs
from tilewright.kinds.product.settings import PLANNED_CHECKPOINTS
from tilewright.pipeline.meter import MULTIPLY_ADDS
from tilewright.pipeline.step import JobStep


def run(step: JobStep[Any]) -> None:
    plan = with_repairs(step, lambda: plan_of(step))
    _note_checkpoints(step, plan)
    if step.shard is not None:
        with_repairs(step, lambda: _compute_share(step, plan))
        step.write_note(step.log_path("done"), {})
        return
    step.write_json("plan.json", plan.document())
    if plan.image is not None:
        step.write("image.json", image_bytes(plan.image))
    product = with_repairs(step, lambda: compute(step, plan))
    step.metrics |= asdict(product.metrics)
    step.write_json("gemm.json", product.document())


def plan_of(step: JobStep[Any]) -> Plan:
    left, right = open_input(step, "left"), open_input(step, "right")
    if image := step.read_json("manifest.json").get("image"):
        return make_plan(left, right, schedule="striped", admitted=True, **image)
    return make_plan(left, right, step.settings.memory, step.settings.schedule, step.settings.lanes)


def compute(step: JobStep[Any], plan: Plan) -> Product:
    left, right = open_input(step, "left"), open_input(step, "right")
    with step.progress(MULTIPLY_ADDS) as progress:
        return compute_product(plan, left, right, store_of(step), threads=step.threads, progress=progress)


def _compute_share(step: JobStep[Any], plan: Plan) -> None:
    left, right = open_input(step, "left"), open_input(step, "right")
    with step.progress(MULTIPLY_ADDS) as progress:
        metrics = compute_blocks(
            plan, left, right, store_of(step), threads=step.threads, shard=step.share, progress=progress
        )
    step.metrics |= asdict(metrics)


def _note_checkpoints(step: JobStep[Any], plan: Plan) -> None:
    keys = checkpoint_keys(plan, open_input(step, "left"), open_input(step, "right"))
    step.write_note(step.folder / PLANNED_CHECKPOINTS, {"checkpoints": keys})
