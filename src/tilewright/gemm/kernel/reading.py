"""Generates the one routine through which kernels read operands, of whatever type they are.

It converts, centres and sums a few rows into a buffer that stays in the nearest cache. What follows it
then needs no variant for each type, and no masks for ragged edges.
"""

import struct
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

import numpy as np

from tilewright.gemm.kernel.operands import Factor, Matrix
from tilewright.gemm.kernel.workspace import LINE_BYTES
from tilewright.native.emit import I8, I64, Function, IRValue, Pointer, Variable

READ_TYPES = [np.dtype(name) for name in ("i1", "u1", "i2", "u2", "i4", "u4", "i8")]
_KIND, _STEP, _LAST_POSITIVE, _MODULUS, _OFFSET = range(5)
_RUN = 16


def location(values: Matrix) -> tuple[Matrix, int, int]:
    """The arguments behind a `Location`."""
    strides = values.strides
    return values, strides[0] if len(strides) == 3 else 0, strides[-2]


def reader_arguments(operand: Factor, offset: int = 0) -> tuple[Matrix, int, int, bytes]:
    """The arguments behind a `RowReader`. `offset` is to be subtracted from every value."""
    values = operand.values
    return *location(values), _form(values.dtype, values.strides[-1], operand.modulus, offset)


@lru_cache(256)
def _form(dtype: np.dtype[Any], step: int, modulus: int, offset: int) -> bytes:
    """Packs how to read an operand. Of uint64 and wider elements, the lowest word is read as an int64."""
    kind = READ_TYPES.index(dtype) if dtype.itemsize < 8 else len(READ_TYPES) - 1
    fields = kind, step, max(0, modulus - 1) // 2, modulus, offset
    return struct.pack("=5Q", *(field % 2**64 for field in fields))


class Location:
    """Three parameters: an address, and the bytes from one matrix of a stack, and one row, to the next."""

    def __init__(self, code: Function, name: str) -> None:
        self.code = code
        [self.start] = code.pointers(name, I8)
        self.stride, self.pitch = code.integers(f"{name}_stride {name}_pitch")

    def row(self, matrix: IRValue | int, row: IRValue | int) -> Pointer:
        return self.start + (self.stride * matrix + self.pitch * row)


class RowReader(Location):
    """A location, with a further parameter that gives the type, modulus and offset of its values."""

    def __init__(self, code: Function, name: str, reader: Function) -> None:
        super().__init__(code, name)
        [self._form] = code.pointers(f"{name}_form", I64)
        self._reader = reader
        self.step = (self._form + _STEP).load()
        self.offset = (self._form + _OFFSET).load()

    def read(
        self,
        place: Pointer,
        shape: tuple[IRValue | int, IRValue | int],
        buffer: Pointer,
        buffer_pitch: IRValue | int = 0,
        *,
        ahead: IRValue | int,
        keep: IRValue | int = 0,
        negate: IRValue | int = 0,
    ) -> None:
        """buffer = (buffer if `keep`) ± (values − offset), for flags of 0 or −1.

        It asks early for the memory that lies `ahead` bytes further on.
        """
        arguments = self._form, place, self.pitch, *shape, buffer, buffer_pitch, ahead, keep, negate
        self.code.call_helper(self._reader, *arguments, self.offset)


def reader(element: str) -> Function:
    """The routine behind `RowReader.read`, for a buffer of these elements. Narrower ones keep low bits."""
    code = Function("read_rows")
    [form], [place] = code.pointers("form", I64), code.pointers("place", I8)
    pitch, rows, columns = code.integers("pitch rows columns")
    [buffer] = code.pointers("buffer", element)
    buffer_pitch, ahead, keep, negate, offset = code.integers("buffer_pitch ahead keep negate offset")
    kind, step, last_positive, modulus = ((form + field).load() for field in range(_OFFSET))

    is_altered = (keep | negate | offset | modulus).compare("icmp ne", 0)

    def add(values: IRValue, is_signed: bool, target: Pointer) -> None:
        def uniform(scalar: IRValue, as_element: str = element) -> IRValue:
            scalar = scalar.convert("trunc", as_element)
            return scalar.broadcast(values.elements) if values.elements else scalar

        is_narrower = int(values.element[1:]) < int(element[1:])
        total = Variable(
            values.convert(("sext" if is_signed else "zext") if is_narrower else "trunc", element)
        )
        with code.when(is_altered) if values.elements else nullcontext():
            is_negative = values.compare("icmp ugt", uniform(last_positive, values.element))
            centred = total.value - is_negative.select(uniform(modulus), 0)
            kept = target.load(values.elements) & uniform(keep)
            total.value = kept + (centred ^ uniform(negate)) - uniform(negate + offset)
        target.store(total.value)

    for index, dtype in enumerate(READ_TYPES):
        given, is_signed = f"i{8 * dtype.itemsize}", dtype.kind == "i"
        with code.when(kind.compare("icmp eq", index)), code.loop(0, rows) as row:
            start, target = place + row * pitch, buffer + row * buffer_pitch
            whole = step.compare("icmp eq", dtype.itemsize).select(columns // _RUN * _RUN, 0)
            with code.loop(0, whole, _RUN) as column:
                run = start + column * dtype.itemsize
                for line in range(0, _RUN * dtype.itemsize, LINE_BYTES):
                    (run + (ahead + line)).prefetch(2)
                add(run.of(given).load(_RUN), is_signed, target + column)
            with code.loop(whole, columns) as column:
                add((start + column * step).of(given).load(), is_signed, target + column)
    return code
