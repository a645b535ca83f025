"""A wrong claim under examination, and the form of a fault that might explain it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tilewright.arithmetic.elements import I64, Elements, ElementType, convert, is_wide
from tilewright.arithmetic.systems import NumberSystem
from tilewright.replay.areas import Rectangle
from tilewright.replay.diagnosis.pattern import Pattern
from tilewright.replay.diagnosis.samples import Samples
from tilewright.replay.product import Product
from tilewright.replay.sources import Derived, Source
from tilewright.replay.tiles import Budget
from tilewright.replay.verdict import Errors

Bias = Callable[[Rectangle], Elements]
Change = Callable[[Elements, Rectangle], Elements]

_BYTES_PER_HELD_ELEMENT = 56


@dataclass(frozen=True)
class Fault:
    """A faulty version of the computation: the values of `computed`, after `finish` if there is one.

    It was picked from `choices` like it. One that `is_local` may lie in part of a device, and so spare
    elements that it would change. A `region` flags the elements to which it is confined.
    """

    cause: str | None
    sentence: str
    computed: Product | Source
    details: dict[str, Any] = field(default_factory=dict)
    finish: Change | None = None
    choices: int = 1
    is_local: bool = False
    region: Callable[[Rectangle], Elements] | None = None


@dataclass(frozen=True)
class Claim:
    """The values alone, in matrices of `matrix_rows`. `dtype` is theirs if they were requantized."""

    expected: Source
    found: Source
    errors: Errors
    pattern: Pattern
    budget: Budget
    system: NumberSystem
    matrix_rows: int
    dtype: ElementType | None
    nouns: tuple[str, str]  # For a row and a column.

    @property
    def whole(self) -> Rectangle:
        return Rectangle.whole(self.found.shape)

    @property
    def has_residues(self) -> bool:
        return bool(self.system.modulus) and not self.system.wraps

    @property
    def fits_in_memory(self) -> bool:
        is_narrow = not is_wide(self.found.dtype)
        return is_narrow and self.whole.size * _BYTES_PER_HELD_ELEMENT <= self.budget.room()


@dataclass(frozen=True)
class Case:
    """A claim with what went into it: the product, its true `sums`, and the terms of some wrong elements."""

    claim: Claim
    product: Product
    sums: Source
    samples: Samples
    reduced: frozenset[str] = frozenset()

    @cached_property
    def biases(self) -> list[Bias]:
        """What is added to the sums after they leave an accumulator: nothing, or the bias."""
        bias = self.product.layer.bias
        after = [] if bias.is_zero else [lambda area: bias.at(area.columns, self.product.matrices(area))]
        return [lambda _: np.zeros(1, I64), *after]

    def finish(self, sums: Elements, area: Rectangle) -> Elements:
        """What a device would write for these sums."""
        system = self.product.system
        return self.product.finish(convert(sums, self.product.dtype) if system.wraps else sums, area)


def source_of(values: Elements) -> Source:
    whole = Rectangle.whole((len(values), values.shape[1]))
    return Derived(whole.shape, values.dtype, lambda area: values[area.within(whole)])
