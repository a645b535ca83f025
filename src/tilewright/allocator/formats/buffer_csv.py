"""MiniMalloc's CSV, one buffer a row, with further columns for memories and aliases."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tilewright.allocator.formats.csv_table import MEANINGS, OWN_COLUMNS, REQUIRED, BufferTable
from tilewright.allocator.formats.unapplied import unapplied_columns
from tilewright.allocator.problem import ADDRESS_LIMIT, MAX_BUFFERS, Alias, Buffer, Gap, Memory, Problem, Span
from tilewright.errors import TilewrightError
from tilewright.formats.numerals import NotWholeError, parse_whole_number, show

_NUMBER = r"0[xX][0-9a-fA-F]{1,16}|[0-9]{1,20}"
_GAP = re.compile(rf"(-?[0-9]{{1,20}})-(-?[0-9]{{1,20}})(?:@({_NUMBER}):({_NUMBER}))?")
_NONE = re.compile(r"|-|-1(\.0)?|none|null|nan|n/?a|false", re.IGNORECASE)
_TOTAL = re.compile(r"total|sum|gesamt", re.IGNORECASE)


@dataclass(frozen=True)
class BufferCsv:
    problem: Problem
    table: BufferTable
    unread: frozenset[str]
    text_warnings: tuple[str, ...] = field(default=(), kw_only=True)
    placed_name = "placed.csv"

    @property
    def warnings(self) -> list[str]:
        unread = [
            name
            for position, name in enumerate(self.table.header)
            if name not in MEANINGS or name in self.unread
            if any(row[position].strip() for row in self.table.rows)
        ]
        return [*self.text_warnings, *unapplied_columns(unread)]

    def placed_bytes(self, addresses: Sequence[int], memories: Sequence[str] | None = None) -> bytes:
        """The same columns and rows with `memory` and `offset` filled in, as plain comma-separated UTF-8."""
        answers = ["memory", "offset"] if self.problem.memories else ["offset"]
        header = [*self.table.header, *(name for name in answers if name not in self.table.header)]
        text = io.StringIO()
        plain = csv.writer(text, lineterminator="\n")
        # The csv module leaves a lone carriage return and a leading space bare, and would misread both.
        quoted = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL)
        spellings = dict(zip(self.table.header, self.table.spellings, strict=True))
        plain.writerow(spellings.get(name, name) if name in OWN_COLUMNS else name for name in header)
        rows = zip(self.table.rows, self.problem.buffers, addresses, strict=True)
        for index, (row, buffer, address) in enumerate(rows):
            values: dict[str, object] = {
                **dict.fromkeys(("lower", "start", "begin"), buffer.lower),
                "upper": buffer.upper,
                "end": buffer.upper - 1,
                "size": buffer.size,
                "alignment": buffer.alignment,
                "accesses": buffer.accesses,
                "offset": address,
            }
            if buffer.alias:
                values["alias_offset"] = buffer.alias.offset
            if memories:
                values["memory"] = memories[index]
            writer = quoted if any("\r" in cell or cell[:1] == " " for cell in row) else plain
            writer.writerow(
                cell if name in self.unread else values.get(name, cell)
                for name, cell in zip(header, [*row, "", ""], strict=False)
            )
        return text.getvalue().encode(errors="replace")

    def recorded_spans(self) -> list[set[Span]]:
        return [
            set() if buffer.pin is None else {(buffer.pin, buffer.pin + buffer.size)}
            for buffer in self.problem.buffers
        ]


def parse_buffer_csv(table: BufferTable, capacity: int | None, memories: tuple[Memory, ...]) -> BufferCsv:
    if len(table.rows) > MAX_BUFFERS:
        raise TilewrightError(f"{table.name}: has more than {MAX_BUFFERS:,} buffers. Split it.")
    sheet = _Sheet(table, _columns(table), [memory.name for memory in memories])
    unread = frozenset(_unread(sheet))
    sheet = replace(sheet, columns={name: at for name, at in sheet.columns.items() if name not in unread})
    buffers = tuple(_BufferRow(sheet, index).buffer() for index in range(len(table.rows)))
    total = sum(buffer.size for buffer in buffers)
    if len(buffers) > 2 and _TOTAL.search(buffers[-1].label) and total == 2 * buffers[-1].size:
        raise TilewrightError(
            f"{table.name}, {table.unit} {table.places[-1]}: looks like a row of totals. "
            "Delete it, or rename it if it is a buffer."
        )
    highest_pin = max((buffer.pin or 0 for buffer in buffers), default=0)
    if max(highest_pin, 0) + total + sum(buffer.alignment for buffer in buffers) >= ADDRESS_LIMIT:
        raise TilewrightError(f"{table.name}: sizes and offsets add up to 2^62 or more. Use larger units.")
    problem = replace(Problem(buffers).with_capacity(capacity), memories=memories)
    if len(problem.roots) < len(buffers):
        _check_aliases(problem, sheet)
    return BufferCsv(problem, table, unread)


def _unread(sheet: "_Sheet") -> Iterator[str]:
    """Columns with our names that cannot have our meaning here."""
    if "alias_of" not in sheet.columns:
        yield "alias_offset"
    elif "alias_offset" not in sheet.columns and not sheet.memories:
        hosts = {row[sheet.columns["alias_of"]].strip() for row in sheet.table.rows} - {""}
        if not any(map(sheet.rows_named, hosts)) and not all(map(_NONE.fullmatch, hosts)):
            yield "alias_of"
    if not sheet.memories:
        yield "memory"
        try:
            for index in range(len(sheet.table.rows)) if "accesses" in sheet.columns else ():
                _BufferRow(sheet, index).accesses()
        except TilewrightError:
            yield "accesses"


def _check_aliases(problem: Problem, sheet: "_Sheet") -> None:
    rooted = set(problem.with_aliases(problem.roots))
    for index, buffer in enumerate(problem.buffers):
        row = _BufferRow(sheet, index)
        if index not in rooted:
            raise row.error("alias_of", "leads round a circle of aliases. Leave it blank for the outermost")
        if buffer.alias:
            end, room = buffer.alias.offset + buffer.size, problem.buffers[buffer.alias.host].size
            if end > room:
                raise row.error("alias_of", f"has {room} bytes, but this alias would end at {end}. Shrink it")


def _columns(table: BufferTable) -> dict[str, int]:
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


@dataclass(frozen=True)
class _Sheet:
    table: BufferTable
    columns: dict[str, int]
    memories: list[str]

    def rows_named(self, label: str) -> list[int]:
        # pandas makes floats of a column of numbers that has blanks.
        return self._rows_by_id.get(label) or self._rows_by_id.get(label.removesuffix(".0"), [])

    @cached_property
    def _rows_by_id(self) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        for index, row in enumerate(self.table.rows):
            rows.setdefault(row[self.columns["id"]].strip(), []).append(index)
        return rows


@dataclass(slots=True)
class _BufferRow:
    sheet: _Sheet
    index: int

    def buffer(self) -> Buffer:
        inclusive = self.sheet.table.header[self.sheet.columns["upper"]] == "end"
        lower, upper, size = self._number("lower"), self._number("upper") + inclusive, self._number("size")
        alignment = self._number("alignment") if self._text("alignment") else 1
        if upper < lower:
            raise self.error("upper", f"is before the first step, {lower}. Correct one of them")
        if size < 0:
            raise self.error("size", "is negative. Give the size in bytes")
        if alignment < 1:
            raise self.error("alignment", "is not positive. Write 1 for no alignment")
        return Buffer(
            self._text("id"),
            size,
            lower,
            upper,
            alignment,
            self._gaps(lower, upper, size, inclusive),
            pin=self._amount("offset", "a buffer that is free"),
            alias=self._alias(),
            memories=self._memories(),
            accesses=self.accesses(),
        )

    def accesses(self) -> int | None:
        return self._amount("accesses", "the buffer's size")

    def _gaps(self, lower: int, upper: int, size: int, inclusive: bool) -> tuple[Gap, ...]:
        """What passes the lifetime is cut off."""
        gaps: list[Gap] = []
        previous = None
        for word in self._text("gaps").split():
            if not (match := _GAP.fullmatch(word)):
                raise self.error("gaps", "is not a list of gaps. Write each as 3-5 or as 3-5@0:16")
            numbers = match.groups("0")
            first, last, start, end = (int(each, 16 if "x" in each.lower() else 10) for each in numbers)
            last += inclusive
            if not (first if previous is None else previous) <= first <= last:
                raise self.error("gaps", "is out of order. Keep gaps in time order")
            if not start <= end <= size:
                raise self.error("gaps", f"has a window outside the buffer. Keep it within 0:{size}")
            previous = last
            if max(first, lower) < min(last, upper):
                gaps.append(Gap(max(first, lower), min(last, upper), start, end))
        return tuple(gaps)

    def _alias(self) -> Alias | None:
        host = self._text("alias_of")
        if not host or (_NONE.fullmatch(host) and not self.sheet.rows_named(host)):
            if not _NONE.fullmatch(self._text("alias_offset")) and self._number("alias_offset"):
                raise self.error("alias_offset", "has no alias_of beside it. Give the host's id there")
            return None
        if len(rows := self.sheet.rows_named(host)) != 1:
            complaint = f"is the id of {len(rows) or 'no'} buffers. Correct it, or rename the column"
            raise self.error("alias_of", complaint)
        return Alias(rows[0], self._amount("alias_offset", "the start of the host") or 0)

    def _memories(self) -> tuple[str, ...]:
        if not (words := self._text("memory").split()):
            return ()
        known = self.sheet.memories
        names = dict.fromkeys(word if word in known else word.removesuffix(".0") for word in words)
        if not names.keys() <= set(known):
            raise self.error("memory", f"names no memory that is given. Choose from {', '.join(known)}")
        return tuple(names)

    def _text(self, meaning: str) -> str:
        position = self.sheet.columns.get(meaning)
        return "" if position is None else self.sheet.table.rows[self.index][position].strip()

    def _number(self, meaning: str) -> int:
        try:
            return parse_whole_number(self._text(meaning), decimal_comma=self.sheet.table.decimal_comma)
        except NotWholeError as error:
            blank = "is empty. Fill it in, or delete the row if it is not a buffer"
            raise self.error(meaning, str(error) if self._text(meaning) else blank) from None

    def _amount(self, meaning: str, blank_means: str) -> int | None:
        amount = self._number(meaning) if self._text(meaning) else None
        if amount is not None and amount < 0:
            raise self.error(meaning, f"is negative. Leave it blank for {blank_means}")
        return amount

    def error(self, meaning: str, complaint: str) -> TilewrightError:
        table, text = self.sheet.table, self._text(meaning)
        shown = f'"{text}"' if meaning == "alias_of" else show(text)
        return TilewrightError(
            f"{table.name}, {table.unit} {table.places[self.index]}, "
            f"column {table.header[self.sheet.columns[meaning]]}: {shown} {complaint}."
        )
