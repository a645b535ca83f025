"""A job's product as the engine for chunks computes it, or the one for tiles."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

from tilewright.errors import TilewrightError, suppress_bad_input
from tilewright.gemm.checkpoints import checkpoint_keys, checkpoint_name, discard_checkpoints
from tilewright.gemm.engine import (
    AssembledProduct,
    Metrics,
    assembled_pieces,
    compute_blocks,
    compute_product,
)
from tilewright.gemm.layer import layer_sums, requantized
from tilewright.gemm.mfenx.image import image_bytes
from tilewright.gemm.mfenx.plan import striped_plan
from tilewright.gemm.plan import Plan, make_plan
from tilewright.gemm.tiled.engine import TiledProduct
from tilewright.gemm.tiled.plan import make_tiled_plan
from tilewright.kinds.product.draft import Draft
from tilewright.kinds.product.ingest import ProductStep, store_of
from tilewright.kinds.product.matrices import expression_of, layer_of, parameters_of
from tilewright.kinds.product.record import Record
from tilewright.kinds.product.sparse_engine import SparseEngine
from tilewright.pipeline.meter import MULTIPLY_ADDS
from tilewright.store.expression import Expression
from tilewright.store.notes import WHOLE, Share
from tilewright.store.roots import hash_sections, with_root
from tilewright.store.tiled import TiledTensor

# Each is a row start, a row stop, a column start and a column stop.
Rectangles = Iterable[Sequence[int]]


def engine_of(step: ProductStep, draft: Draft | None = None) -> "Engine":
    if step.settings.result == "sparse":
        return SparseEngine(step)
    expression = expression_of(step)
    if isinstance(expression.left, TiledTensor) and isinstance(expression.right, TiledTensor):
        return TileEngine(step, expression.left, expression.right, draft)
    return ChunkEngine(step, expression)


class ChunkEngine:
    def __init__(self, step: ProductStep, expression: Expression) -> None:
        self._step, self._store, self._record = step, store_of(step), Record.of(step)
        parameters_of(step)  # A budget that is too small for them is refused before the work.
        self.plan = self._plan(expression)

    def write_plan(self) -> None:
        self._step.write_json("plan.json", self.plan.document())
        if self.plan.image is not None:
            self._step.write("image.json", image_bytes(self.plan.image))

    def kept_keys(self) -> list[str]:
        return checkpoint_keys(self.plan)

    def compute_share(self) -> Metrics:
        step = self._step
        if step.later:
            return Metrics(0, 0, 0)
        with step.progress(MULTIPLY_ADDS) as progress:
            return compute_blocks(
                self.plan, self._store, threads=step.threads, shard=step.share, progress=progress
            )

    def compute(self) -> tuple[dict[str, Any], Metrics]:
        """Put the job's results in the store, and return gemm.json."""
        step, store, record, plan = self._step, self._store, self._record, self.plan
        with step.progress(MULTIPLY_ADDS) as progress:
            if record.has_offsets:
                metrics = compute_blocks(plan, store, threads=step.threads, progress=progress)
                # The layer is loaded only now, when the blocks' buffers are free.
                expression = expression_of(step, layer_of(step))
                sums = layer_sums(expression, partial(assembled_pieces, plan, store), store)
                product = AssembledProduct(sums, plan.keys, metrics)
            else:
                product = compute_product(plan, store, threads=step.threads, progress=progress)
        document = product.document()
        if "claimed" not in record.inputs and (how := layer_of(step).requantize):
            document["requantized_root"] = requantized(product.tensor, record.stacking, how, store).root
        return document, product.metrics

    def mend(self) -> None:
        self.compute()

    def discard(self, wrong: Rectangles) -> None:
        discard_checkpoints(self._store, self.plan, wrong)

    def _plan(self, expression: Expression) -> Plan:
        record, settings = self._record, self._step.settings
        if record.image:
            return striped_plan(expression, imported=True, **record.image)
        if settings.schedule == "striped":
            return striped_plan(expression, settings.memory, settings.lanes)
        magnitudes = record.inputs["left"].magnitude, record.inputs["right"].magnitude
        return make_plan(expression, settings.memory, magnitudes=magnitudes, gram=self._is_gram())

    def _is_gram(self) -> bool:
        """Whether the operands are one matrix, read from the same bytes, and its transpose."""
        step, inputs = self._step, self._record.inputs
        left, right = ({"transpose": False} | step.settings.sources[key] for key in ("left", "right"))
        return (
            step.inputs.digests.get("left") == step.inputs.digests.get("right")
            and left == right | {"transpose": not right["transpose"]}
            and len(inputs["left"].shape) == len(inputs["right"].shape) == 2
        )


class TileEngine:
    def __init__(self, step: ProductStep, left: TiledTensor, right: TiledTensor, draft: Draft | None) -> None:
        self._step, self._store, self._roots = step, store_of(step), (left.root, right.root)
        plan = make_tiled_plan(
            left, right, step.settings.system, step.settings.memory, left.is_transpose_of(right)
        )
        self._product, self._draft = TiledProduct(plan, left, right), draft

    def write_plan(self) -> None:
        self._step.write_json("plan.json", self._product.plan.document())

    def kept_keys(self) -> list[str]:
        earlier = self._earlier.kept_keys() if self._earlier else []
        return [*dict.fromkeys([*self._product.keys, *self._product.total_keys]), *earlier]

    def compute_share(self) -> Metrics:
        step = self._step
        if self._earlier:
            return self._earlier.compute_share()
        metrics = self._compute_blocks(step.share)
        if step.later and (result := self._product.result()):
            hash_sections(result, step.settings.memory, step.threads, step.share)
        return metrics

    def compute(self) -> tuple[dict[str, Any], Metrics]:
        step = self._step
        if self._earlier:
            document, metrics = self._earlier.compute()
            self._product.adopt(self._store.open(document["output_root"]).area, step.threads)
        else:
            metrics = self._compute_blocks(WHOLE)
        if (result := self._product.result()) is None:
            raise TilewrightError(
                f"{self._store.directory}: changed while it was in use. Run the same command again."
            )
        with self._draft.writing(result, step.settings.system) if self._draft else nullcontext() as copy:
            result = with_root(result, step.settings.memory, step.threads, copy)
        return AssembledProduct(result, self._product.keys, metrics).document() | {
            "output_tiles": result.save()
        }, metrics

    def mend(self) -> None:
        self._product.discard_damaged()
        self.compute()

    def discard(self, wrong: Rectangles) -> None:
        self._product.discard(wrong := list(wrong))
        if self._earlier:
            self._earlier.discard(wrong)

    def _compute_blocks(self, share: Share) -> Metrics:
        with self._step.progress(MULTIPLY_ADDS) as progress:
            return self._product.compute_blocks(self._step.threads, share, progress)

    @cached_property
    def _earlier(self) -> ChunkEngine | None:
        """The same product in chunks, as older releases kept it, while only that has checkpoints."""
        with suppress_bad_input():
            left, right = map(self._store.open, self._roots)
            engine = ChunkEngine(self._step, Expression.of(left, right, self._step.settings.system))
            has_blocks = any(self._store.blobs.exists(checkpoint_name(key)) for key in engine.kept_keys())
            if has_blocks and not self._product.result():
                return engine
        return None


Engine = ChunkEngine | TileEngine | SparseEngine
