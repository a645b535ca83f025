"""MiniMalloc's CSV: one buffer a row, in one plain memory."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.allocator.formats.csv_table import MEANINGS, REQUIRED, Table
from tilewright.allocator.problem import ADDRESS_LIMIT, MAX_BUFFERS, Buffer, Gap, Problem
from tilewright.errors import TilewrightError
from tilewright.formats.numerals import NotWholeError, parse_whole_number, show

_GAP = re.compile(r"(-?[0-9]{1,20})-(-?[0-9]{1,20})(?:@([0-9]{1,20}):([0-9]{1,20}))?")
_TOTAL = re.compile(r"total|sum|gesamt", re.IGNORECASE)


@dataclass(frozen=True)
class BufferCsv:
    problem: Problem
    table: Table
    placed_name = "placed.csv"

    def placed_bytes(self, addresses: Sequence[int]) -> bytes:
        """The same columns and rows with `offset` filled in, as plain comma-separated UTF-8."""
        header = self.table.header if "offset" in self.table.header else [*self.table.header, "offset"]
        text = io.StringIO()
        plain = csv.writer(text, lineterminator="\n")
        # The csv module leaves a lone carriage return and a leading space bare, and would misread both.
        quoted = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL)
        plain.writerow(header)
        for row, buffer, address in zip(self.table.rows, self.problem.buffers, addresses, strict=True):
            numbers = {
                **dict.fromkeys(("lower", "start", "begin"), buffer.lower),
                "upper": buffer.upper,
                "end": buffer.upper - 1,
                "size": buffer.size,
                "alignment": buffer.alignment,
                "offset": address,
            }
            writer = quoted if any("\r" in cell or cell[:1] == " " for cell in row) else plain
            writer.writerow(numbers.get(name, cell) for name, cell in zip(header, [*row, ""], strict=False))
        return text.getvalue().encode(errors="replace")

    def recorded_spans(self) -> list[set[tuple[int, int]]]:
        return [
            set() if buffer.pin is None else {(buffer.pin, buffer.pin + buffer.size)}
            for buffer in self.problem.buffers
        ]


def parse_buffer_csv(table: Table, capacity: int | None) -> BufferCsv:
    if len(table.rows) > MAX_BUFFERS:
        raise TilewrightError(f"{table.name}: has more than {MAX_BUFFERS:,} buffers. Split it.")
    columns = _columns(table)
    buffers = tuple(_Row(table, columns, index).buffer() for index in range(len(table.rows)))
    if len(buffers) > 2 and _TOTAL.search(buffers[-1].label) and _sums_the_rest(buffers):
        raise TilewrightError(
            f"{table.name}, {table.unit} {table.places[-1]}: looks like a row of totals. "
            "Delete it, or rename it if it is a buffer."
        )
    highest_pin = max((buffer.pin or 0 for buffer in buffers), default=0)
    if max(highest_pin, 0) + sum(buffer.size + buffer.alignment for buffer in buffers) >= ADDRESS_LIMIT:
        raise TilewrightError(f"{table.name}: sizes and offsets add up to 2^62 or more. Use larger units.")
    return BufferCsv(Problem(buffers).with_capacity(capacity), table)


def _sums_the_rest(buffers: tuple[Buffer, ...]) -> bool:
    return buffers[-1].size == sum(buffer.size for buffer in buffers[:-1])


def _columns(table: Table) -> dict[str, int]:
    """The position of each column by its meaning, or by its name if it is unknown."""
    columns: dict[str, int] = {}
    for position, name in enumerate(table.header):
        meaning = MEANINGS.get(name, name)
        if meaning in columns and name.strip():
            raise TilewrightError(
                f"{table.name}: the columns {show(table.header[columns[meaning]])} and {show(name)} "
                "repeat each other. Keep one."
            )
        columns[meaning] = position
    for meaning in REQUIRED:
        if meaning not in columns:
            names = " or ".join(repr(name) for name in MEANINGS if MEANINGS[name] == meaning)
            raise TilewrightError(
                f"{table.name}: has no column {names}; its columns are {show(table.header)}. "
                "Add or rename one."
            )
    return columns


@dataclass(slots=True)
class _Row:
    table: Table
    columns: dict[str, int]
    index: int

    def buffer(self) -> Buffer:
        inclusive = self.table.header[self.columns["upper"]] == "end"
        lower, upper, size = self._number("lower"), self._number("upper") + inclusive, self._number("size")
        alignment = self._number("alignment") if self._text("alignment") else 1
        if upper < lower:
            raise self._error("upper", f"is before the first step, {lower}. Correct one of them")
        if size < 0:
            raise self._error("size", "is negative. Give the size in bytes")
        if alignment < 1:
            raise self._error("alignment", "is not positive. Write 1 for no alignment")
        gaps = self._gaps(lower, upper, size, inclusive)
        pin = self._number("offset") if self._text("offset") else None
        if pin is not None and pin < 0:
            raise self._error("offset", "is negative. Leave it blank for a buffer that is free")
        return Buffer(self._text("id"), size, lower, upper, alignment, gaps, pin)

    def _gaps(self, lower: int, upper: int, size: int, inclusive: bool) -> tuple[Gap, ...]:
        gaps: list[Gap] = []
        for word in self._text("gaps").split():
            if not (match := _GAP.fullmatch(word)):
                raise self._error("gaps", "is not a list of gaps. Write each as 3-5 or as 3-5@0:16")
            first, last, start, end = map(int, match.groups("0"))
            gap = Gap(first, last + inclusive, start, end)
            if not (gaps[-1].upper if gaps else lower) <= gap.lower <= gap.upper <= upper:
                raise self._error("gaps", "is out of order. Keep gaps in the lifetime, in time order")
            if not start <= end <= size:
                raise self._error("gaps", f"has a window outside the buffer. Keep it within 0:{size}")
            gaps.append(gap)
        return tuple(gaps)

    def _text(self, meaning: str) -> str:
        return self.table.rows[self.index][self.columns[meaning]].strip() if meaning in self.columns else ""

    def _number(self, meaning: str) -> int:
        try:
            return parse_whole_number(self._text(meaning), decimal_comma=self.table.decimal_comma)
        except NotWholeError as error:
            blank = "is empty. Fill it in, or delete the row if it is not a buffer"
            raise self._error(meaning, str(error) if self._text(meaning) else blank) from None

    def _error(self, meaning: str, complaint: str) -> TilewrightError:
        table = self.table
        return TilewrightError(
            f"{table.name}, {table.unit} {table.places[self.index]}, "
            f"column {table.header[self.columns[meaning]]}: {show(self._text(meaning))} {complaint}."
        )
