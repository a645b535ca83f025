"""The cause of the errors in one layer of a network, from arrays in memory."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from math import prod
from pathlib import Path
from tempfile import gettempdir
from typing import Any, NamedTuple

import numpy as np

from tilewright.arithmetic.elements import I64, Elements
from tilewright.arithmetic.layer import Layer, Parameter
from tilewright.arithmetic.stacking import Stacking
from tilewright.arithmetic.systems import INT32, INT64, NumberSystem
from tilewright.formats.units import MIB
from tilewright.replay.areas import Rectangle
from tilewright.replay.diagnosis.case import Case, Claim, source_of
from tilewright.replay.diagnosis.causes import explain
from tilewright.replay.diagnosis.pattern import survey
from tilewright.replay.diagnosis.rule import Suspect
from tilewright.replay.diagnosis.samples import sampled
from tilewright.replay.product import Product
from tilewright.replay.sweep import computed
from tilewright.replay.tiles import Budget
from tilewright.replay.verdict import compare

_MEMORY = 256 * MIB


class Operands(NamedTuple):
    """A product for each group: [groups, pixels, K] times [groups, K, the channels of one group].

    The layer's bias and scales go by output channel, and its sums have the type of the bias.
    """

    left: Elements
    right: Elements
    layer: Layer


def find_cause(
    expected: Elements,
    found: Elements,
    undefined: Elements,
    operands: Operands | None = None,
    own: Callable[[Claim], Iterable[Suspect]] = lambda _: (),
) -> dict[str, Any]:
    """`cause`, its further fields and `lines`, for integers with their channels last, some of them wrong.

    `expected` has the layer's own type. A product has `operands`. The layer's `own` faults are tried first.
    """
    budget, channels = Budget(_MEMORY, 0, 1, Path(gettempdir())), (1, *expected.shape)[-1]
    system = INT64 if operands and operands.layer.bias.values.itemsize == 8 else INT32
    both = np.array([expected, np.where(undefined, ~expected.astype(I64), found)], I64).reshape(
        2, -1, channels
    )
    with ExitStack() as stack:

        def claim_of(values: Elements, matrix_rows: int) -> Claim:
            right, given = map(source_of, values)
            errors = compare([(Rectangle.whole(right.shape), values[0])], given)
            pattern = stack.enter_context(survey(right, given, expected.dtype, budget.scratch))
            nouns = "pixel", "channel"
            return Claim(right, given, errors, pattern, budget, system, matrix_rows, expected.dtype, nouns)

        claim, case = claim_of(both, prod(expected.shape[-3:-1])), None
        if operands:
            product, (groups, pixels, _) = _product(operands, system), operands.left.shape
            by_groups = both.reshape(2, pixels, groups, -1).swapaxes(1, 2).reshape(2, *product.shape)
            stacked = claim_of(by_groups, pixels) if groups > 1 else claim
            sums = stack.enter_context(computed(product.with_layer(requantize=None), stacked.whole, budget))
            samples = stack.enter_context(sampled(product, stacked.pattern.samples, budget.scratch))
            case = Case(stacked, product, sums, samples)
        return explain(claim, case, int(np.count_nonzero(undefined)), own(claim))


def _product(operands: Operands, system: NumberSystem) -> Product:
    left, right, layer = operands

    def by_groups(parameter: Parameter) -> Parameter:
        is_shared = parameter.values.size == 1 or len(right) == 1
        return parameter if is_shared else Parameter(parameter.values.reshape(len(right), -1))

    if how := layer.requantize:
        how = replace(how, scale=by_groups(how.scale), shift=how.shift and by_groups(how.shift))
    first, second = (
        source_of(each.reshape(-1, each.shape[-1]).astype(system.dtype)) for each in (left, right)
    )
    layer = replace(layer, bias=by_groups(layer.bias), requantize=how)
    return Product(first, second, system, Stacking.of(left.shape, right.shape), layer)
