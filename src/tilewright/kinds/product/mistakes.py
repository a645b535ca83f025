"""Settings of a product that do not go together. The config may break its schema too."""

import re
from collections.abc import Iterator
from typing import Any

from tilewright.errors import TilewrightError
from tilewright.kinds.product.sources import OFFSET_KEYS, SCALE_FORMS, sources_of
from tilewright.pipeline.kind import Mistake

_REQUANTIZED_LIMITS = {"int8": (-128, 127), "uint8": (0, 255), "int16": (-32768, 32767), "uint16": (0, 65535)}
_CORNER_TYPE = re.compile(r"u?int([2-9]|[12]\d|3[01])|int32")


def product_mistakes(config: dict[str, Any]) -> Iterator[Mistake]:
    for key, source in sources_of(config).items():
        if isinstance(source, dict):
            yield from source_mistakes(tuple(key.split(".")), source)
    yield from _system_mistakes(config)
    if isinstance(config.get("requantize"), dict):
        yield from _requantize_mistakes(config["requantize"])
    if config["result"] == "sparse":
        yield from _sparse_mistakes(config)
    if config["lanes"] != 1 and config["schedule"] == "grid":
        yield ("lanes",), "the grid schedule chooses its own lanes. Remove it, or set `schedule: striped`."
    if "claimed" in config and config.get("until") == "gemm" and "requantize" not in config:
        yield ("until",), "a job with `claimed` has no gemm stage. Give replay or a later stage."
    if config["diff"] is True and "claimed" not in config:
        yield ("diff",), "is the difference from a claim. Add `claimed`, or remove it."


def source_mistakes(keys: tuple[str, ...], source: dict[str, Any]) -> Iterator[Mistake]:
    origins = [origin for origin in ("path", "job", "fill") if origin in source]
    if len(origins) != 1:
        yield keys, "needs one of `path`, `job` and `fill`. Give exactly one."
    elif origins != ["path"]:
        allowed = {*origins, "transpose", "zero_point", *(["shape"] if "fill" in source else [])}
        if source.get("fill") == "corners":
            allowed.add("dtype")
            if not _CORNER_TYPE.fullmatch(str(source.get("dtype", "int8"))):
                yield (*keys, "dtype"), "is not a type of corners. Give one from int2 or uint2 to int32."
        for option in sorted(map(str, source.keys() - allowed)):
            yield (*keys, option), f"applies to files, not to a {origins[0]}. Remove it."


def modulus_mistakes(config: dict[str, Any]) -> Iterator[Mistake]:
    if type(config.get("modulus")) in (int, str):
        from tilewright.arithmetic.systems import number_system

        try:
            number_system(config.get("arithmetic"), config["modulus"])
        except TilewrightError as error:
            yield ("modulus",), str(error).removeprefix("`modulus` ")


def _system_mistakes(config: dict[str, Any]) -> Iterator[Mistake]:
    yield from modulus_mistakes(config)
    is_16x8 = isinstance(scaling := config.get("requantize"), dict) and scaling.get("rounding") == "16x8"
    arithmetic = config.get("arithmetic", "int64" if is_16x8 else "int32")
    if "modulus" in config or arithmetic in ("int64", "exact"):
        if "requantize" in config and ("modulus" in config or not (is_16x8 and arithmetic == "int64")):
            yield (
                ("requantize",),
                "scales int32 sums, or int64 ones with `rounding: 16x8`. "
                "Remove it, or remove `arithmetic` and `modulus`.",
            )
        if config["schedule"] == "striped":
            yield ("schedule",), "a machine image holds only int32 products. Use `schedule: grid`."


def _sparse_mistakes(config: dict[str, Any]) -> Iterator[Mistake]:
    for key in (*(key for key in OFFSET_KEYS if key in sources_of(config)), *config.keys() & {"requantize"}):
        yield (
            tuple(key.split(".")),
            "applies to the zeros too, so a sparse product cannot have it. Remove it.",
        )
    if config["export"]:
        yield ("export",), "writes every element, so a sparse product cannot have it. Remove it."
    if config["schedule"] == "striped":
        yield ("schedule",), "a machine image holds only dense products. Use `schedule: grid`."


def _requantize_mistakes(settings: dict[str, Any]) -> Iterator[Mistake]:
    forms = [[key.removeprefix("requantize.") for key in form] for form in SCALE_FORMS]
    given = [form for form in forms if settings.keys() & form]
    if len(given) != 1:
        ways = "`scale`; `multiplier` and `shift`; or `left_scale`, `right_scale` and `output_scale`"
        yield ("requantize",), f"needs its scale in exactly one way. Give {ways}."
    else:
        present = next(key for key in given[0] if key in settings)
        for key in (key for key in given[0] if key not in settings):
            yield ("requantize", key), f"missing, but `{present}` needs it. Add it."
    if not (limits := _REQUANTIZED_LIMITS.get(dtype := str(settings.get("dtype")))):
        return
    least, greatest = limits
    if isinstance(zero := settings["zero_point"], int) and not least <= zero <= greatest:
        yield ("requantize", "zero_point"), f"{dtype} cannot hold {zero}. Give {least} to {greatest}."
    match settings.get("clamp"):
        case [int(low), int(high)] if not least <= low <= high <= greatest:
            yield ("requantize", "clamp"), f"is no range of {dtype}. Give [low, high] within {[*limits]}."
