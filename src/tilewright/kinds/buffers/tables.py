"""A tooltip for each buffer, and tables of the buffers at the peak and of those in the proof."""

from collections.abc import Iterator, Sequence

from tilewright.allocator.allocation import Allocation
from tilewright.allocator.formats.sources import BufferFile
from tilewright.allocator.formats.tile_dump import TileDump
from tilewright.report.drawing import Table

# In a tile dump, a lifetime that ends here never ends.
FOREVER = 1 << 32

_MOST_ROWS = 12
_MOST_ROOTS = 3


def tables(file: BufferFile, allocation: Allocation) -> Iterator[Table]:
    if proof := allocation.proof:
        yield _table("The buffers that cannot all fit", file, proof.buffers, None)
    elif (peak := allocation.peak) and peak.buffers:
        title = f"The peak: {peak.bytes:,} bytes at step {peak.step:,}"
        yield _table(title, file, peak.buffers, allocation)


def label(file: BufferFile, index: int) -> str:
    name = file.problem.buffers[index].label
    if isinstance(file, TileDump):
        noun = "root" if len(file.roots[index]) == 1 else "roots"
        return f"{name} ({noun} {_roots(file, index)}; {_class(file, index)})"
    return name


def tooltip(file: BufferFile, index: int, address: int) -> str:
    problem = file.problem
    alias = problem.buffers[index].alias
    inside = f", inside {problem.name(alias.host)}" if alias else ""
    size = problem.size_at(index, address)
    return f"{label(file, index)}: {size:,} bytes at {address:,}, steps {_steps(file, index)}{inside}"


def _table(title: str, file: BufferFile, indices: Sequence[int], placed: Allocation | None) -> Table:
    problem = file.problem
    rows = []
    for index in indices[:_MOST_ROWS]:
        row = {"Buffer": problem.name(index), "Bytes": f"{problem.buffers[index].size:,}"}
        if isinstance(file, TileDump):
            row |= {"Roots": _roots(file, index), "Class": _class(file, index)}
        row["Steps"] = _steps(file, index)
        if placed and placed.addresses:
            memory = f" in {placed.memories[index]}" if placed.memories else ""
            row["Address"] = f"{placed.addresses[index]:,}{memory}"
        rows.append(row)
    cells = [list(row.values()) for row in rows]
    if rest := indices[_MOST_ROWS:]:
        cells.append([f"{len(rest):,} more", f"{sum(problem.buffers[index].size for index in rest):,}"])
    return Table(title, list(rows[0]), cells)


def _steps(file: BufferFile, index: int) -> str:
    buffer = file.problem.buffers[index]
    return f"{buffer.lower:,} to " + ("the end" if buffer.upper == FOREVER else f"{buffer.upper - 1:,}")


def _roots(dump: TileDump, index: int) -> str:
    roots = dump.roots[index]
    rest = f" and {len(roots) - _MOST_ROOTS:,} more" if len(roots) > _MOST_ROOTS else ""
    return ", ".join(map(str, roots[:_MOST_ROOTS])) + rest or "none"


def _class(dump: TileDump, index: int) -> str:
    return "Ipu21Interleaved" if dump.problem.buffers[index].interleaved else "Ipu21Standard"
