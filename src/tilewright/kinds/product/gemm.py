"""Plan a product, compute its blocks, assemble them, and apply any layer."""

from dataclasses import asdict
from functools import partial
from typing import Any

from tilewright.gemm.checkpoints import checkpoint_keys
from tilewright.gemm.engine import AssembledProduct, assembled_pieces, compute_blocks, compute_product
from tilewright.gemm.layer import layer_sums, requantized
from tilewright.gemm.mfenx.image import image_bytes
from tilewright.gemm.mfenx.plan import striped_plan
from tilewright.gemm.plan import Plan, make_plan
from tilewright.kinds.product.ingest import ProductStep, store_of
from tilewright.kinds.product.matrices import expression_of, layer_of, parameters_of, with_repairs
from tilewright.kinds.product.record import Record
from tilewright.kinds.product.settings import PLANNED_CHECKPOINTS
from tilewright.pipeline.meter import MULTIPLY_ADDS


def run(step: ProductStep) -> None:
    plan = with_repairs(step, lambda: plan_of(step))
    keys = with_repairs(step, lambda: checkpoint_keys(plan))
    step.write_note(step.folder / PLANNED_CHECKPOINTS, {"checkpoints": keys})
    if step.shard is not None:
        with_repairs(step, lambda: _compute_share(step, plan))
        return
    step.write_json("plan.json", plan.document())
    if plan.image is not None:
        step.write("image.json", image_bytes(plan.image))
    step.write_json("gemm.json", with_repairs(step, lambda: compute(step, plan)))


def plan_of(step: ProductStep) -> Plan:
    record, expression, settings = Record.of(step), expression_of(step), step.settings
    parameters_of(step)  # A budget that is too small for them is refused before the work.
    if record.image:
        return striped_plan(expression, imported=True, **record.image)
    if settings.schedule == "striped":
        return striped_plan(expression, settings.memory, settings.lanes)
    magnitudes = record.inputs["left"].magnitude, record.inputs["right"].magnitude
    return make_plan(expression, settings.memory, magnitudes=magnitudes, gram=_is_gram(step, record))


def _is_gram(step: ProductStep, record: Record) -> bool:
    """Whether the operands are one matrix, read from the same bytes, and its transpose."""
    left, right = ({"transpose": False} | step.settings.sources[key] for key in ("left", "right"))
    return (
        step.inputs.digests.get("left") == step.inputs.digests.get("right")
        and left == right | {"transpose": not right["transpose"]}
        and len(record.inputs["left"].shape) == len(record.inputs["right"].shape) == 2
    )


def compute(step: ProductStep, plan: Plan) -> dict[str, Any]:
    """Put the job's results in the store, and return gemm.json."""
    store, record = store_of(step), Record.of(step)
    with step.progress(MULTIPLY_ADDS) as progress:
        if record.has_offsets:
            metrics = compute_blocks(plan, store, threads=step.threads, progress=progress)
            # The layer is loaded only now, when the blocks' buffers are free.
            expression = expression_of(step, layer_of(step))
            sums = layer_sums(expression, partial(assembled_pieces, plan, store), store)
            product = AssembledProduct(sums, plan.keys, metrics)
        else:
            product = compute_product(plan, store, threads=step.threads, progress=progress)
    if step.stage == "gemm":
        step.metrics |= asdict(product.metrics)
    document = product.document()
    if "claimed" not in record.inputs and (how := layer_of(step).requantize):
        document["requantized_root"] = requantized(product.tensor, record.stacking, how, store).root
    return document


def _compute_share(step: ProductStep, plan: Plan) -> None:
    with step.progress(MULTIPLY_ADDS) as progress:
        metrics = compute_blocks(
            plan, store_of(step), threads=step.threads, shard=step.share, progress=progress
        )
    step.metrics |= asdict(metrics)
