"""The settings and stages of a power job."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from tilewright.formats.units import parse_size
from tilewright.kinds.product.mistakes import modulus_mistakes, source_mistakes
from tilewright.kinds.product.settings import Multiplying, shared_settings, stage_needs
from tilewright.kinds.product.sizes import (
    check_operand_headers,
    has_large_input,
    suggested_shards,
    suggested_sparse_shards,
)
from tilewright.kinds.product.sources import OPERAND_KEYS, reading_options
from tilewright.pipeline.kind import Mistake, Needs, Stage
from tilewright.pipeline.layout import LOGS

MAX_POWER = 1 << 64
# Tells `tilewright gc` what an interrupted power will resume from.
KEPT_CHECKPOINTS = f"{LOGS}/power.checkpoints"

_AS_PRODUCT = "Remove it, or give it to a product that has `left: {job: ...}` for the power before this one."
_REFUSED = {
    **dict.fromkeys(("claimed", "diff"), f"only a product checks a claim. {_AS_PRODUCT}"),
    **dict.fromkeys(("bias", "requantize"), f"belongs to a layer, which a power is not. {_AS_PRODUCT}"),
    **dict.fromkeys(("schedule", "lanes"), "a power always has the grid schedule and its lanes. Remove it."),
    **dict.fromkeys(("chip_cores", "optimize", "time_limit"), "the chip does not run powers. Remove it."),
}


@dataclass(frozen=True, kw_only=True)
class PowerJob(Multiplying):
    power: int

    name = "power"
    marks = ("matrix", "power")
    input_keys = ("matrix",)
    chain = (
        Stage("manifest", "tilewright.kinds.power.manifest:run", {"manifest.json": "manifest"}),
        Stage(
            "power",
            "tilewright.kinds.power.publish:run",
            {"power.json": "power", "product.npy": None},
            extras=dict.fromkeys(
                f"product.{end}" for end in ("csv", "hex", "raw", "npz", "mtx", "zarr/zarr.json")
            ),
            subfolders=("product.zarr",),
        ),
    )
    matrix_results = ("product.npy", "product.zarr", "product.csv", "product.npz", "product.mtx")
    store_records = ("manifest.json", "power.json", KEPT_CHECKPOINTS)
    summarize = "tilewright.kinds.power.report:summarize"
    illustrate = "tilewright.kinds.power.report:illustrate"
    audit = "tilewright.kinds.power.audit:check_power"
    deliver = "tilewright.kinds.power.publish:deliver"

    @classmethod
    def parse(cls, config: dict[str, Any]) -> Self:
        power = _exponent(config["power"])
        assert power is not None
        sparse = {"stays_sparse": True} if config["result"] == "sparse" else {}
        return cls(
            power=power,
            sources={"matrix": reading_options(config["matrix"]) | sparse},
            arithmetic=config.get("arithmetic"),
            modulus=config.get("modulus"),
            memory=parse_size(config["memory"]),
            schedule="grid",
            words_per_line=config["words_per_line"],
            **shared_settings(config),
        )

    @classmethod
    def mistakes(cls, config: dict[str, Any]) -> Iterator[Mistake]:
        from tilewright.arithmetic.systems import shown_number

        yield from (((key,), reason) for key, reason in _REFUSED.items() if key in config)
        if isinstance(config.get("matrix"), dict):
            yield from source_mistakes(("matrix",), config["matrix"])
        yield from modulus_mistakes(config)
        if config["result"] == "sparse" and config["export"]:
            yield ("export",), "writes every element, so a sparse power cannot have it. Remove it."
        if type(given := config.get("power")) in (int, str) and _exponent(config["power"]) is None:
            yield ("power",), f"is {shown_number(given)}. Give a whole number from 0 to 2^64."

    @property
    def powers(self) -> list[int]:
        """Those that its products give, in order: each is the last one squared, or times the matrix."""
        found = []
        for shift in reversed(range(self.power.bit_length() - 1)):
            prefix = self.power >> shift
            found += sorted({prefix & ~1, prefix})
        return found

    def settings_for(self, stage: str) -> Any:
        if stage == "power":
            return {"power": self.power, **super().settings_for("replay")}
        return super().settings_for(stage)

    def check_headers(self, paths: Mapping[str, Path]) -> None:
        check_operand_headers(_as_operands(self.sources), _as_operands(paths))

    def needs(self, stage: str, paths: Mapping[str, Path]) -> Needs:
        if stage == "manifest":
            needs = stage_needs(stage, self.memory, None, 1)
            return replace(needs, passes=("",)) if has_large_input(self.sources, paths) else needs
        shards = self.shards
        if shards == "auto" and self.result == "sparse":
            shards = suggested_sparse_shards(_as_operands(paths))
        elif shards == "auto":
            shards = suggested_shards(
                _as_operands(self.sources), _as_operands(paths), self.system, self.method
            )
        passes = tuple(name for index in range(len(self.powers)) for name in passes_of(index))
        return replace(stage_needs("gemm", self.memory, None, shards), passes=passes if shards > 1 else ())


def passes_of(index: int) -> tuple[str, str]:
    """Shards compute a product's blocks, and then check them. A pass's name has only letters."""
    letters = "".join(chr(ord("a") + digit) for digit in divmod(index, 26))
    return f"blocks{letters}", f"check{letters}"


def _exponent(given: int | str) -> int | None:
    from tilewright.arithmetic.systems import evaluate

    value = evaluate(given) if isinstance(given, str) else given
    return value if value is not None and 0 <= value <= MAX_POWER else None


def _as_operands(by_key: Mapping[str, Any]) -> dict[str, Any]:
    return dict.fromkeys(OPERAND_KEYS, by_key["matrix"]) if "matrix" in by_key else {}
