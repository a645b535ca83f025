"""What a user may say about a model, as the config, Python and the options give it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from tilewright.allocator.formats.memories import parse_bytes
from tilewright.errors import TilewrightError
from tilewright.formats.numerals import show

Shapes = Mapping[str, int | Sequence[int]]
Scratch = Mapping[str, int | str]

_LONGEST_SIDE = 1 << 40
_SHARE = re.compile(r"([0-9]{1,6}(?:\.[0-9]*)?|\.[0-9]+) ?(%?)")
_DIMENSIONS = re.compile(r"([0-9]{1,18}([x×,][0-9]{1,18})*)?")


@dataclass(frozen=True)
class ModelSettings:
    """`shapes` is by tensor or symbol. `scratch` is in bytes, by an operator's kind or label.

    `max_extra_work` is a fraction of the model's multiply-adds.
    """

    in_place: bool = False
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    scratch: Mapping[str, int] = field(default_factory=dict)
    fuse_qdq: bool = False
    split: bool = False
    max_extra_work: float | None = None

    @property
    def given(self) -> list[str]:
        return [name for name, value in vars(self).items() if value]


def parse_settings(
    in_place: Any = False,
    shapes: Any = None,
    scratch: Any = None,
    fuse_qdq: Any = False,
    split: Any = False,
    max_extra_work: Any = None,
) -> ModelSettings:
    for key, flag in (("in_place", in_place), ("fuse_qdq", fuse_qdq), ("split", split)):
        if not isinstance(flag, bool):
            raise TilewrightError(f"{key}: {show(flag)} is neither true nor false. Give one of them.")
    shapes = _by_name(shapes, "shapes", "{x: [1, 3, 48, 192]}")
    scratch = _by_name(scratch, "scratch", "{CONV_2D: 2KiB}")
    return ModelSettings(
        in_place,
        {name: _shape(shape, name) for name, shape in shapes.items()},
        {name: parse_bytes(size, f"scratch, {name}") for name, size in scratch.items()},
        fuse_qdq,
        split,
        None if max_extra_work is None else _share(max_extra_work),
    )


def shapes_from_options(options: Sequence[str]) -> dict[str, list[int]]:
    """Parse each `--shape x=1x3x48x192`."""
    shapes = {}
    for name, text in _pairs(options, "--shape", "x=1x3x48x192").items():
        if not _DIMENSIONS.fullmatch(text):
            raise TilewrightError(f"--shape: {show(text)} is not a shape. Write it as 1x3x48x192.")
        shapes[name] = [int(side) for side in re.findall("[0-9]+", text)]
    return shapes


def scratch_from_options(options: Sequence[str]) -> dict[str, str]:
    """Parse each `--scratch CONV_2D=2KiB`."""
    return _pairs(options, "--scratch", "CONV_2D=2KiB")


def _pairs(options: Sequence[str], flag: str, example: str) -> dict[str, str]:
    pairs = {}
    for option in options:
        name, _, value = option.rpartition("=")
        if not name:
            raise TilewrightError(f"{flag}: {show(option)} has no name. Write it as {example}.")
        if name in pairs:
            raise TilewrightError(f"{flag}: {name} is given twice. Keep one.")
        pairs[name] = value.strip()
    return pairs


def _by_name(entries: Any, key: str, example: str) -> Mapping[str, Any]:
    if entries is None:
        return {}
    if not isinstance(entries, Mapping) or not all(isinstance(name, str) for name in entries):
        raise TilewrightError(f"{key}: {show(entries)} is not a mapping from names. Write it as {example}.")
    return entries


def _share(value: Any) -> float:
    """A plain number above 1 is refused, since 15 is more likely to mean 15% than 1500%."""
    if isinstance(value, str) and (match := _SHARE.fullmatch(value.strip())):
        if match[2]:
            return float(match[1]) / 100
        value = float(match[1])
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise TilewrightError(
            f"max_extra_work: {show(value)} is neither a percentage nor a fraction from 0 to 1. "
            "Write it as 15% or 0.15."
        )
    return float(value)


def _shape(shape: Any, name: str) -> tuple[int, ...]:
    sides = shape if isinstance(shape, list | tuple) else [shape]
    if not all(
        isinstance(side, Integral) and not isinstance(side, bool) and 0 <= int(side) < _LONGEST_SIDE
        for side in sides
    ):
        raise TilewrightError(
            f"shapes, {name}: {show(shape)} is not a shape. Give a list of whole numbers from 0 to 2^40."
        )
    return tuple(map(int, sides))
