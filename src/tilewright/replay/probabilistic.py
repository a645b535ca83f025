"""Freivalds' test: a row of a true product, times any vectors, equals its left row times (right·vectors).

Each column of the product draws one 64-bit word, which is cut into an entry of b bits for each of 64 / b
vectors. Suppose that a row is off by e in some column, and fix the entries of all other columns. A vector
misses the error for at most one of that column's 2^b entries: two such entries would differ by less than the
modulus's least prime factor, and so by a unit, which would make e zero. So all miss for one word in 2^64.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial
from math import prod

import numpy as np
from blake3 import blake3

from tilewright.arithmetic.elements import I32, U64, Elements, value_range
from tilewright.arithmetic.layer import ZERO, Layer, Parameter
from tilewright.arithmetic.systems import NumberSystem
from tilewright.replay.areas import Rectangle
from tilewright.replay.product import Product
from tilewright.replay.sections import Sections
from tilewright.replay.sources import Derived, Source, scratch_matrix
from tilewright.replay.sweep import Advance, computed, sweep, unreported, write_out
from tilewright.replay.tiles import Budget
from tilewright.replay.verdict import bands_around, compare, merge_errors

ERROR_BOUND = 2.0**-64

_LEAST_COST_PER_ELEMENT = 32  # In multiply-adds, however few the vectors.
_NOTES_PER_BUDGET = 8


@cache
def entry_bits(system: NumberSystem) -> int:
    """A divisor of 64, with 2^bits no greater than any prime factor of the modulus."""
    divisors = range(2, 1 << 16) if system.modulus else ()
    least_factor = next((each for each in divisors if (system.modulus or 0) % each == 0), 1 << 16)
    return max(bits for bits in (1, 2, 4, 8, 16) if 1 << bits <= least_factor)


def saves_work(product: Product) -> bool:
    """Whether the test is quicker than computing every element. If not, the exact replay is used."""
    (rows, columns), depth = product.shape, product.stacking.depth
    elements = rows * (depth + columns) + product.right.shape[0] * columns
    return rows * depth * columns > max(_LEAST_COST_PER_ELEMENT, 64 // entry_bits(product.system)) * elements


def volume_of_test(product: Product, band: Rectangle) -> int:
    """The multiply-adds of testing a band of rows, but for those of `shared_right`."""
    elements = band.size + len(band.rows) * product.stacking.depth
    elements += 0 if product.right.tile else _right_part(product, band).size
    return elements * 64 // entry_bits(product.system)


@contextmanager
def shared_right(
    product: Product, seed: bytes, budget: Budget, sections: Sections
) -> Iterator[Source | None]:
    """right·vectors, which serves every band of a tiled product. None for any other product."""
    if not product.right.tile:
        yield None
        return
    thin = Product.plain(product.right, _vectors(seed, product), product.system)
    whole = Rectangle.whole(thin.shape)
    fitting = _NOTES_PER_BUDGET * whole.size * thin.dtype.itemsize // budget.memory + 1
    bands = whole.bands(max(fitting, sections.count(prod(thin.left.shape))), thin.left.side(0))
    with scratch_matrix(budget.scratch, thin.shape, thin.dtype) as sheet:

        def compute(band: Rectangle) -> bytes:
            write_out(thin, band, sheet, budget)
            return sheet.read(band).tobytes()

        for band, data in sections.results(f"vectors {product.system.name}", bands, compute):
            sheet.save(np.frombuffer(data, thin.dtype).reshape(band.shape), band)
        yield sheet


def suspect_bands(
    product: Product,
    claim: Source,
    band: Rectangle,
    seed: bytes,
    budget: Budget,
    advance: Advance = unreported,
    right: Source | None = None,
) -> list[Rectangle]:
    """In order, bands that hold all the wrong rows of `band`. Each begins with a wrong row, or is `band`.

    The test cannot tell a residue from that plus the modulus, so an unreduced value makes all rows suspect.
    `right` is what `shared_right` gave.
    """
    system, vectors = product.system, _vectors(seed, product)
    thin = band._replace(column_stop=vectors.shape[1])
    if system.modulus and not system.wraps:
        claim = claim.mapped(partial(_only_residues, system.modulus))
    try:
        with (
            computed(Product.plain(claim, vectors, system), thin, budget, advance) as found,
            _times_vectors(product, band, vectors, budget, advance, right) as expected,
        ):
            errors = sweep(expected, thin, budget, partial(compare, claim=found), advance)
    except _UnreducedError:
        return [band]
    return [band.with_rows(*box[:2]) for box in bands_around(merge_errors(errors, expected.shape))]


class _UnreducedError(Exception):
    pass


def _only_residues(modulus: int, values: Elements, _: Rectangle) -> Elements:
    least, greatest = value_range(values)
    if least < 0 or greatest >= modulus:
        raise _UnreducedError
    return values


def _vectors(seed: bytes, product: Product) -> Source:
    bits = entry_bits(product.system)
    stream = blake3(seed, derive_key_context=f"tilewright probabilistic check 1, {product.system.name}")

    def entries(area: Rectangle) -> Elements:
        words = np.frombuffer(stream.digest(8 * len(area.rows), seek=8 * area.row_start), U64)
        shifts = bits * np.arange(area.column_start, area.column_stop, dtype=U64)
        return np.asarray(words[:, None] >> shifts & np.uint64((1 << bits) - 1))

    return Derived(
        (product.shape[1], 64 // bits),
        I32 if product.system.gives_any_width else product.system.dtype or I32,
        entries,
    )


@contextmanager
def _times_vectors(
    product: Product,
    band: Rectangle,
    vectors: Source,
    budget: Budget,
    advance: Advance,
    shared: Source | None,
) -> Iterator[Product]:
    """A thin product that equals this one times the vectors, within the band."""
    count, bias, thin_bias = vectors.shape[1], product.layer.bias, ZERO
    if not bias.is_zero:
        whole = Rectangle.whole((len(np.atleast_2d(bias.values)), count))
        rows = Derived(
            (whole.row_stop, product.shape[1]),
            bias.values.dtype,
            lambda area: bias.at(area.columns, np.array(area.rows)[:, None]),
        )
        with computed(Product.plain(rows, vectors, product.system), whole, budget) as sheet:
            thin_bias = Parameter(sheet.read(whole).reshape(*bias.values.shape[:-1], count))
    needed = _right_part(product, band)._replace(column_stop=count)
    thin = Product.plain(product.right_factor, vectors, product.system)
    with nullcontext(shared) if shared else computed(thin, needed, budget, advance) as right:
        stacking = replace(product.stacking, columns=count)
        yield Product(product.left_factor, right, product.system, stacking, Layer(bias=thin_bias))


def _right_part(product: Product, band: Rectangle) -> Rectangle:
    """The right matrices that a band takes: its own if none is shared, and otherwise all."""
    stacking = product.paired
    if stacking.right_stack != stacking.stack:
        return Rectangle.whole(product.right.shape)
    first, end = band.row_start // stacking.rows, -(-band.row_stop // stacking.rows)
    return band.with_rows(first * stacking.depth, end * stacking.depth)
