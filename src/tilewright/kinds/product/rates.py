"""How fast one core of this machine multiplies, checks and moves bytes, from trials of a few milliseconds."""

import time
from collections.abc import Callable
from pathlib import Path
from random import Random

import numpy as np
from blake3 import blake3

from tilewright.arithmetic.elements import OBJECT, Elements, convert, is_wide, narrowest_type
from tilewright.arithmetic.systems import NumberSystem
from tilewright.formats.units import MIB
from tilewright.formats.words import integer_array
from tilewright.gemm.matmul import matmul
from tilewright.replay.areas import Rectangle
from tilewright.replay.product import Product
from tilewright.replay.sources import Derived
from tilewright.replay.sweep import sweep
from tilewright.replay.tiles import Budget
from tilewright.store.tiles import Range

_FIRST_SIDE = 128
_TRIAL_SECONDS = 0.02
_DISTINCT_VALUES = 1021
_TRIAL_BYTES = 32 * MIB


def core_seconds(
    system: NumberSystem, left: Range, right: Range, gemm: int, check: int, moved: float
) -> float:
    """For so many multiply-adds of gemm and of the check, on values that fill these ranges, and bytes."""

    def multiply(a: Elements, b: Elements) -> None:
        a, b = (convert(each, OBJECT) if is_wide(each.dtype) else each for each in (a, b))
        matmul(a, b, 1, sparse=False, **system.settings)

    def replay(a: Elements, b: Elements) -> None:
        whole = Rectangle.whole((len(a), len(a)))
        product = Product.plain(held(a), held(b), system)
        sweep(product, whole, Budget(64 * MIB, 0, 1, Path()), all)

    def held(matrix: Elements) -> Derived:
        whole = Rectangle.whole((len(matrix), len(matrix)))
        return Derived(whole.shape, matrix.dtype, lambda area: matrix[area.within(whole)])

    def per_multiply_add(work: Callable[[Elements, Elements], None]) -> float:
        side = _FIRST_SIDE
        while True:
            a, b = (_filled(extent, side, system) for extent in (left, right))
            if (seconds := _timed(lambda: work(a, b))) > _TRIAL_SECONDS:  # noqa: B023 (it is called at once)
                return seconds / side**3
            side *= 2

    data = np.ones(_TRIAL_BYTES, np.uint8)
    per_byte = _timed(lambda: blake3(data.copy().data).digest()) / _TRIAL_BYTES
    return gemm * per_multiply_add(multiply) + check * per_multiply_add(replay) + moved * per_byte


def _filled(extent: Range, side: int, system: NumberSystem) -> Elements:
    random = Random(0)
    values = integer_array([random.randint(*extent) for _ in range(_DISTINCT_VALUES)])
    return np.resize(convert(values, system.dtype or narrowest_type(*extent)), (side, side))


def _timed(work: Callable[[], object]) -> float:
    """The first call may compile."""
    work()
    started = time.process_time()
    work()
    return time.process_time() - started
