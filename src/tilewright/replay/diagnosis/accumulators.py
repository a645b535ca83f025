"""Faults of an accumulator: it wraps, saturates, or is not cleared between tiles."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product as combinations
from math import isqrt

import numpy as np

from tilewright.arithmetic.elements import I64, Elements, convert
from tilewright.arithmetic.systems import EXACT, INT32
from tilewright.replay.areas import Rectangle, piece_length, spans
from tilewright.replay.diagnosis.case import Bias, Case, Change, Fault, source_of
from tilewright.replay.diagnosis.outputs import clipped, saturated_result, saturation
from tilewright.replay.overflow import in_true_integers
from tilewright.replay.product import Product
from tilewright.replay.sources import Derived, Source
from tilewright.replay.tiles import TileSize
from tilewright.replay.values import differ, read_as, subtract
from tilewright.replay.verdict import box_around

_ACCUMULATOR_BITS = (16, 24, 32)
_LEAST_ACCUMULATOR_BITS = 8
_TERMS_AT_ONCE = (1, 2, 4, 8, 16, 32, 64)
_LARGEST_STEPWISE_VOLUME = 1 << 33  # These sums are taken a term at a time, at about 2 ns each.
_LEAST_STEP_COST = 1 << 17
_SIDE = isqrt(piece_length(I64))
_TILE_SIDES = (1, 2, 4, 8, 16, 32, 64)

_Limits = tuple[int, int]


def wrapped(case: Case) -> Iterator[Fault]:
    """The widest accumulator comes first, since it changes the fewest sums."""
    widths = () if case.claim.has_residues else range(min(64, 8 * case.product.dtype.itemsize), 3, -1)
    for width, bias in combinations(widths, case.biases):
        sentence = f"The sums wrapped around in {width} bits, as in an accumulator of that width."
        finish = partial(_accumulator, case, bias, partial(_low_bits, width))
        yield Fault("wrapped", sentence, case.sums, {"width": width}, finish, choices=16, is_local=True)


def _low_bits(width: int, sums: Elements, _: Rectangle) -> Elements:
    return read_as(sums, width, True)


def _accumulator(case: Case, bias: Bias, change: Change, sums: Elements, area: Rectangle) -> Elements:
    """What a device writes whose accumulator ends with changed sums."""
    added = bias(area).astype(I64)
    return case.finish(change(subtract(sums, added, EXACT), area) + added, area)


def not_cleared(case: Case) -> Iterator[Fault]:
    """Tiles go along the rows or down the columns, and each starts from what earlier ones left."""
    claim, whole = case.claim, case.claim.whole
    if claim.has_residues or not claim.fits_in_memory:
        return
    sums, (row, column, _, found) = convert(case.sums.read(whole), I64), claim.pattern.samples[0]
    is_wrong = differ(claim.expected.read(whole), claim.found.read(whole))
    box, place = box_around(claim.errors.rectangles), Rectangle(row, row + 1, column, column + 1)
    heights = [*_tile_sides(is_wrong[:, 0], box.rows), claim.matrix_rows]
    for bias in case.biases:
        held = sums - bias(whole)
        tilings = list(combinations(heights, _tile_sides(is_wrong[0], box.columns), _CARRIES))
        left_over = [
            carry(held[row % height :: height, column % width :: width])[row // height, column // width]
            for height, width, carry in tilings
        ]
        for index in np.flatnonzero(case.finish(sums[row, column] + np.array([left_over]), place) == found):
            height, width, carry = tilings[index]
            carried = source_of(sums + _by_tiles(held, height, width, carry))
            sentence = (
                "Every wrong element includes the sums of an earlier tile, as if they were not cleared."
            )
            yield Fault("not-cleared", sentence, carried, {}, case.finish, len(tilings), is_local=True)


def _tile_sides(first_line: Elements, wrong: range) -> list[int]:
    """The first tile is right, and one tile alone may be wrong."""
    sides = dict.fromkeys([int(first_line.argmax()), len(wrong), wrong.start, *_TILE_SIDES, len(first_line)])
    return [side for side in sides if 0 < side <= len(first_line)]


def _left_over(flags: tuple[bool, ...], tiles: Elements) -> Elements:
    """What each of a grid of tiles starts from. `runs_on` carries it from one line of tiles to the next."""
    is_down, runs_on, piles_up = flags
    tiles = tiles.swapaxes(0, 1) if is_down else tiles
    lines = tiles.reshape(1, -1, *tiles.shape[2:]) if runs_on else tiles
    earlier = np.zeros_like(lines)
    earlier[:, 1:] = lines[:, :-1].cumsum(axis=1) if piles_up else lines[:, :-1]
    return earlier.reshape(tiles.shape).swapaxes(0, 1) if is_down else earlier.reshape(tiles.shape)


_CARRIES = [partial(_left_over, flags) for flags in combinations((False, True), repeat=3)]


def _by_tiles(values: Elements, height: int, width: int, change: Callable[[Elements], Elements]) -> Elements:
    rows, columns = values.shape
    padded = np.pad(values, ((0, -rows % height), (0, -columns % width)))
    tiles = padded.reshape(len(padded) // height, height, -1, width).swapaxes(1, 2)
    return change(tiles).swapaxes(1, 2).reshape(padded.shape)[:rows, :columns]


def saturated_sums(case: Case) -> Iterator[Fault]:
    """Limits that need not show in the claim, so that the usual ones are tried too."""
    product, (least, greatest) = case.product, case.claim.pattern.claim_range
    exact, how = in_true_integers(product, case.reduced), product.layer.requantize
    if product.system.wraps and not how:
        yield from saturated_result(case.claim, exact)
    if product.system != INT32:
        return
    is_small = (
        max(case.claim.whole.size, _LEAST_STEP_COST) * product.stacking.depth <= _LARGEST_STEPWISE_VOLUME
    )
    shown_bits = [] if how else [max(greatest, ~least).bit_length() + 1]
    for bits, bias in combinations(dict.fromkeys([*shown_bits, *_ACCUMULATOR_BITS]), case.biases):
        held = -(1 << bits - 1), (1 << bits - 1) - 1
        if how or bias is not case.biases[0]:
            finish = partial(_accumulator, case, bias, partial(clipped, held))
            yield saturation("sums", "The finished sums", held, exact, finish)
        for step in _TERMS_AT_ONCE if is_small and _LEAST_ACCUMULATOR_BITS <= bits < 64 else ():
            what = ("Term by term" if step == 1 else f"After every {step} terms") + ", the running sums"
            sums = _stepwise(product, partial(_accumulated, exact, held, step, bias))
            yield saturation("accumulator", what, held, sums, case.finish)
    if is_small:
        what = "As in x86's PMADDUBSW, the sums of two neighbouring products"
        yield saturation(
            "pairs", what, (-32768, 32767), _stepwise(product, partial(_in_pairs, product)), case.finish
        )


def _stepwise(product: Product, sums_of: Callable[[Rectangle], Elements]) -> Source:
    def in_tiles(area: Rectangle) -> Elements:
        sums = np.empty(area.shape, I64)
        for tile in TileSize(_SIDE, _SIDE, 0, 0).cover(area, product.paired.rows):
            sums[tile.within(area)] = sums_of(tile)
        return sums

    return Derived(product.shape, I64, in_tiles)


def _accumulated(exact: Product, held: _Limits, step: int, bias: Bias, area: Rectangle) -> Elements:
    sums = np.zeros(area.shape, I64) + exact.layer.bias.at(area.columns, exact.matrices(area)) - bias(area)
    for left, right in _panels(exact, area):
        for k in range(0, len(right), step):
            sums += left[:, k : k + step] @ right[k : k + step]
            np.minimum(np.maximum(sums, held[0], out=sums), held[1], out=sums)
    return np.asarray(sums + bias(area))


def _in_pairs(product: Product, area: Rectangle) -> Elements:
    """The instruction takes the operands as they are, and zero points are allowed for afterwards."""
    raw = Product(product.left, product.right, product.system, product.stacking)
    sums: Elements = np.zeros(area.shape, I64) + product.layer.bias.at(area.columns, product.matrices(area))
    for (left, right), factors in zip(_panels(raw, area), _panels(product, area), strict=True):
        sums += factors[0] @ factors[1]
        for k in range(0, len(right), 2):
            pair = left[:, k : k + 2] @ right[k : k + 2]
            sums += np.minimum(np.maximum(pair, -32768), 32767) - pair
    return sums


def _panels(product: Product, area: Rectangle) -> Iterator[tuple[Elements, Elements]]:
    step = max(_TERMS_AT_ONCE)
    for first, end in spans(0, product.stacking.depth, step * max(1, _SIDE**2 // (step * max(area.shape)))):
        left, right = product.factor_areas(area, first, end)
        yield convert(product.left_factor.read(left), I64), convert(product.right_factor.read(right), I64)
