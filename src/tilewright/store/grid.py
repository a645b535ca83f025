"""How a large matrix is cut into tiles."""

from dataclasses import dataclass

from tilewright.formats.units import MIB

_LEAST_SIDE, _GREATEST_SIDE = 512, 4096
_GREATEST_LEAST_TILE_BYTES = MIB
_MOST_TILES = 1 << 15  # Each is a file, so tiles grow rather than become more.


@dataclass(frozen=True)
class Grid:
    """Tiles at the bottom and on the right may be smaller than `tile`."""

    shape: tuple[int, int]
    tile: tuple[int, int]

    @classmethod
    def for_operand(cls, shape: tuple[int, int], element_bytes: int) -> "Grid":
        """Square tiles. A thin matrix has long ones, whose size does not depend on its length."""
        side = tile_side(shape, element_bytes)
        rows, columns = shape
        height = max(side, power_of_two_below(side**2 // columns))
        width = max(side, power_of_two_below(side**2 // rows))
        return cls(shape, (min(rows, height), min(columns, width)))

    @property
    def counts(self) -> tuple[int, int]:
        return -(-self.shape[0] // self.tile[0]), -(-self.shape[1] // self.tile[1])

    @property
    def tile_count(self) -> int:
        return self.counts[0] * self.counts[1]

    @property
    def tile_elements(self) -> int:
        return self.tile[0] * self.tile[1]

    def transposed(self) -> "Grid":
        return Grid(self.shape[::-1], self.tile[::-1])

    def span(self, axis: int, index: int) -> range:
        """The rows (axis 0) or the columns (axis 1) of the tiles with this index."""
        return range(self.shape[axis])[index * self.tile[axis] : (index + 1) * self.tile[axis]]

    def under(self, axis: int, span: range) -> range:
        """The indices of the tiles that hold any of these rows or columns."""
        return range(span.start // self.tile[axis], -(-span.stop // self.tile[axis]))


def tile_side(shape: tuple[int, int], element_bytes: int) -> int:
    side = _LEAST_SIDE
    while side**2 * element_bytes > _GREATEST_LEAST_TILE_BYTES:
        side //= 2
    while side < _GREATEST_SIDE and shape[0] * shape[1] > _MOST_TILES * side**2:
        side *= 2
    return side


def power_of_two_below(number: int) -> int:
    """The greatest that is not above the number, and at least 1."""
    return 1 << max(0, number.bit_length() - 1)
