"""Reading a FlatBuffer that may be damaged. The library for it checks no bounds."""

import struct
from typing import Any

# Tables may share a vector, so a small file can describe an endless amount of reading.
_MOST_READS = 3_000_000
_NUMBERS_PER_READ = 4


class DamagedError(Exception):
    """The message says what is wrong, and where."""


class FlatBuffer:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self._reads = 0

    def root(self) -> "FlatBufferTable":
        return FlatBufferTable(self, self.follow(0))

    def unpack(self, code: str, position: int, count: int = 1) -> tuple[Any, ...]:
        self.require(position, count * struct.calcsize(code))
        self._reads += 1 + count // _NUMBERS_PER_READ
        if self._reads > _MOST_READS:
            raise DamagedError("its tables hold far more than those of any model for a microcontroller")
        return struct.unpack_from(f"<{count}{code}", self.data, position)

    def number(self, code: str, position: int) -> int:
        return int(self.unpack(code, position)[0])

    def follow(self, position: int) -> int:
        return position + self.number("I", position)

    def require(self, position: int, size: int) -> None:
        if position < 0 or position + size > len(self.data):
            raise DamagedError(
                f"it refers to {size:,} bytes at {position:,}, but is only {len(self.data):,} bytes long"
            )


class FlatBufferTable:
    """Fields go by their numbers in the schema. An absent one reads as 0, or as empty."""

    def __init__(self, file: FlatBuffer, position: int) -> None:
        self.file, self.position = file, position
        vtable = position - file.number("i", position)
        vtable_size, size = file.unpack("H", vtable, 2)
        self._offsets = file.unpack("H", vtable + 4, max(vtable_size - 4, 0) // 2)
        if vtable_size < 4 or position % 4 or max(self._offsets, default=0) >= size:
            raise DamagedError(f"the table at byte {position:,} is malformed")
        file.require(position, size)

    @property
    def fields(self) -> list[int]:
        return [field for field, offset in enumerate(self._offsets) if offset]

    def number(self, field: int, code: str) -> int:
        position = self._position(field)
        return 0 if position is None else self.file.number(code, position)

    def real(self, field: int) -> float:
        position = self._position(field)
        return 0.0 if position is None else float(self.file.unpack("f", position)[0])

    def target(self, field: int) -> int | None:
        """Where a table, vector or string starts."""
        if (position := self._position(field)) is None:
            return None
        self.file.require(target := self.file.follow(position), 4)
        return target

    def table(self, field: int) -> "FlatBufferTable | None":
        target = self.target(field)
        return None if target is None else FlatBufferTable(self.file, target)

    def tables(self, field: int) -> list["FlatBufferTable"]:
        start, count = self.vector(field, 4)
        distances = self.file.unpack("I", start, count)
        return [FlatBufferTable(self.file, start + 4 * index + each) for index, each in enumerate(distances)]

    def integers(self, field: int) -> tuple[int, ...]:
        return self.numbers(field, "i")

    def numbers(self, field: int, code: str) -> tuple[Any, ...]:
        return self.file.unpack(code, *self.vector(field, struct.calcsize(code)))

    def text(self, field: int) -> str:
        return str(self.file.unpack("s", *self.vector(field, 1))[0], errors="replace")

    def vector(self, field: int, element_bytes: int) -> tuple[int, int]:
        """Where its elements start, and how many there are."""
        if (target := self.target(field)) is None:
            return 0, 0
        count = self.file.number("I", target)
        self.file.require(target + 4, count * element_bytes)
        return target + 4, count

    def _position(self, field: int) -> int | None:
        offset = self._offsets[field] if field < len(self._offsets) else 0
        return self.position + offset if offset else None
