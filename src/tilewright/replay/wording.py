"""Sentences about replay.json. A probabilistic check is never called a replay."""

from collections.abc import Mapping
from typing import Any

from tilewright.formats.units import format_share


def assurance(document: Mapping[str, Any]) -> str:
    """How far a verified product can be trusted."""
    if document.get("method") == "probabilistic":
        return "passed a probabilistic check (a wrong product passes with probability at most 2^-64)"
    return "every element verified"


def saturation(document: Mapping[str, Any]) -> str:
    count, total = document["saturated"], document["elements_checked"]
    return f"{count:,} of {total:,} requantized values ({format_share(count / total)}) saturate."


def saturation_warning(document: Mapping[str, Any]) -> str | None:
    if 4 * document.get("saturated", 0) > 3 * document.get("elements_checked", 0):
        return f"{saturation(document)} Check the scales and zero points."
    return None


def wrap_warning(document: Mapping[str, Any]) -> str | None:
    if not document.get("wrapped"):
        return None
    first = document["first_wrapped"]
    if "requantized_root" in document:
        advice = "Only int32 sums are requantized. Without `requantize`, `arithmetic: exact` avoids it."
    else:
        advice = "Set `arithmetic: exact` (--arithmetic exact) for the true integers"
        # A sum that wrapped from within int64 was taken in int32.
        may_fit = -(1 << 63) <= first["true_value"] < 1 << 63
        advice += ", or `arithmetic: int64` if 64 bits are enough." if may_fit else "."
    return (
        f"Sums wrapped: at row {first['row']}, column {first['column']} the true sum is "
        f"{first['true_value']}, which became {first['value']}. {advice}"
    )
