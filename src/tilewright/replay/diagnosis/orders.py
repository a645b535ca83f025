"""Faults of order: the right values or bytes in the wrong places."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from math import factorial, isqrt

import numpy as np

from tilewright.arithmetic.elements import I64, U64, Elements, convert, is_wide
from tilewright.replay.areas import Rectangle
from tilewright.replay.diagnosis.case import Claim, Fault, source_of
from tilewright.replay.diagnosis.pattern import bits_of, scrambled, side_by_side
from tilewright.replay.sources import Source
from tilewright.replay.tiles import TileSize
from tilewright.replay.values import common_type, differ

TRANSPOSED = "The claim is the transpose of the product."

_LANES = (2, 4, 8, 16, 32, 64)
_LONGEST_TILE = 256


def transposed(claim: Claim, turned: Source) -> Iterator[Fault]:
    """`turned` is the claim in the transposed shape, which a file without a shape cannot tell."""
    if is_transpose(claim.expected, turned, claim.matrix_rows, claim.budget.room()):
        yield Fault("transposed", TRANSPOSED, claim.found)


def is_transpose(expected: Source, claim: Source, rows: int, room: int) -> bool:
    """Of each matrix in a stack. Those of `expected` have `rows` rows."""
    columns = expected.shape[1]
    elements = room // (6 * common_type(expected.dtype, claim.dtype).itemsize)
    height = min(rows, max(isqrt(elements), elements // columns))
    size = TileSize(height, elements // height, 0, 0, matrices=elements // (rows * columns))
    for tile in size.cover(Rectangle.whole(expected.shape), rows):
        (matrix, row), count = divmod(tile.row_start, rows), max(1, len(tile.rows) // rows)
        top, stack = matrix * columns + tile.column_start, (count, -1, len(tile.columns))
        mirror = Rectangle(top, top + count * len(tile.columns), row, row + len(tile.rows) // count)
        found = claim.read(mirror).reshape(count, len(tile.columns), -1).swapaxes(1, 2)
        if differ(expected.read(tile).reshape(stack), np.ascontiguousarray(found)).any():
            return False
    return True


def swapped_bytes(claim: Claim) -> Iterator[Fault]:
    is_signed = claim.pattern.claim_range[0] < 0
    for size in () if is_wide(claim.found.dtype) else (2, 3, 4, 8):
        sentence = f"The {size} bytes of each element are in the reverse order."
        finish = partial(byte_swapped, size, is_signed)
        yield Fault("byte-order", sentence, claim.expected, {"width": 8 * size}, finish, choices=8)


def byte_swapped(size: int, is_signed: bool, values: Elements, _: Rectangle) -> Elements:
    return convert(values, I64).byteswap().view(I64 if is_signed else U64) >> 64 - 8 * size


def layout(claim: Claim) -> Iterator[Fault]:
    """Any order will do, but a usual one is better evidence, and can be described."""
    balance = 0
    for _, right, found in side_by_side(claim.expected, claim.found):
        balance += _digest(found) - _digest(right)
    if balance % 2**64:
        return
    samples, width = claim.pattern.samples, claim.found.shape[1]
    places, wanted = [each.row * width + each.column for each in samples], [each.found for each in samples]
    opening = "The claim holds the right values"
    for tried, (cause, how, view) in enumerate(_orders(claim) if claim.fits_in_memory else (), 1):
        if view.flat[places].tolist() == wanted:
            yield Fault(cause, f"{opening}, {how}.", source_of(view.reshape(-1, width)), choices=tried)
    yield Fault(
        "layout",
        f"{opening}, in another order.",
        claim.found,
        choices=factorial(len(samples)),
        region=lambda area: differ(claim.expected.read(area), claim.found.read(area)),
    )


def _digest(values: Elements) -> int:
    """The same for any order of the values."""
    digests = np.zeros(values.shape, U64)
    for words in np.moveaxis(bits_of(values), -1, 0):
        digests = scrambled(scrambled(digests + words) + np.uint64(1))
    return int(digests.sum())


def _orders(claim: Claim) -> Iterator[tuple[str, str, Elements]]:
    values, (rows, columns) = convert(claim.expected.read(claim.whole), claim.found.dtype), claim.whole.shape
    row, column = claim.nouns
    yield "layout", f"{column}s first", values.reshape(-1, claim.matrix_rows, columns).mT
    cause = "byte-order" if claim.dtype and claim.dtype.itemsize == 1 else "layout"
    for lanes in (each for each in _LANES if values.size % each == 0):
        yield cause, f"but each group of {lanes} is reversed", values.reshape(-1, lanes)[:, ::-1]
    orders = {
        "": (0, 2, 1, 3),
        f", each written {column} by {column}": (0, 2, 3, 1),
        ", from the top down": (2, 0, 1, 3),
        f", from the top down, each written {column} by {column}": (2, 0, 3, 1),
    }
    for (how, axes), height, width in product(orders.items(), _divisors(rows), _divisors(columns)):
        tiles = values.reshape(rows // height, height, columns // width, width)
        yield "layout", f"in tiles of {height:,} {row}s by {width:,} {column}s{how}", tiles.transpose(axes)


def _divisors(length: int) -> list[int]:
    return [length, *(side for side in range(min(length - 1, _LONGEST_TILE), 0, -1) if length % side == 0)]
