"""A tooltip for each buffer, and tables of the buffers that the verdict names."""

from collections.abc import Iterator, Sequence

from tilewright.allocator.allocation import Allocation
from tilewright.allocator.formats.sources import BufferFile
from tilewright.allocator.formats.tile_dump import TileDump
from tilewright.allocator.sentences import MAX_LISTED
from tilewright.report.drawing import Table
from tilewright.report.entry import Detail

# In a tile dump, a lifetime that ends here never ends.
FOREVER = 1 << 32

_MOST_ROOTS = 3


def tables(file: BufferFile, allocation: Allocation, detail: Detail) -> Iterator[Table]:
    proof, repairs, peak = allocation.proof, allocation.repairs, allocation.peak
    lists = {"The buffers that cannot all fit": proof.buffers} if proof else {}
    if repairs:
        lists["Spilling all of these is enough"] = repairs.spill or []
        # The sentences name these while they are few.
        for title, indices in (
            ("Dropping any one of these is enough", repairs.drop_one),
            ("Whether dropping one of these helps is open", repairs.drop_undecided),
        ):
            lists[title] = indices if len(indices) > MAX_LISTED else []
    if peak and not (proof and set(proof.buffers) == set(peak.buffers)):
        lists[f"The peak: {peak.bytes:,} bytes at step {peak.step:,}"] = peak.buffers
    for title, indices in lists.items():
        if indices:
            yield _table(title, file, indices, allocation, detail)


def keywords(file: BufferFile, index: int) -> str:
    return " ".join(map(str, file.roots[index])) if isinstance(file, TileDump) else ""


def label(file: BufferFile, index: int) -> str:
    name = file.problem.name(index)
    if isinstance(file, TileDump):
        noun = "root" if len(file.roots[index]) == 1 else "roots"
        return f"{name} ({noun} {_roots(file, index, _MOST_ROOTS)}; {_class(file, index)})"
    return name


def tooltip(file: BufferFile, index: int, address: int | None, memory: str | None) -> str:
    problem = file.problem
    alias = problem.buffers[index].alias
    inside = f", inside {problem.name(alias.host)}" if alias else ""
    size = problem.buffers[index].size if address is None else problem.size_at(index, address)
    place = "in no picture" if address is None else f"at {address:,}" + (f" in {memory}" if memory else "")
    return f"{label(file, index)}: {size:,} bytes {place}, steps {_steps(file, index)}{inside}"


def _table(title: str, file: BufferFile, indices: Sequence[int], placed: Allocation, detail: Detail) -> Table:
    """The largest come first."""
    problem = file.problem
    indices = sorted(indices, key=lambda index: -problem.buffers[index].size)
    listed = len(indices) if detail.spend(len(indices[MAX_LISTED:])) else MAX_LISTED
    rows = []
    for index in indices[:listed]:
        row = {"Buffer": problem.name(index), "Bytes": f"{problem.buffers[index].size:,}"}
        if isinstance(file, TileDump):
            row |= {"Roots": _roots(file, index), "Class": _class(file, index)}
        row["Steps"] = _steps(file, index)
        if placed.addresses:
            memory = f" in {placed.memories[index]}" if placed.memories else ""
            row["Address"] = f"{placed.addresses[index]:,}{memory}"
        rows.append(row)
    cells = [list(row.values()) for row in rows]
    if rest := indices[listed:]:
        size = sum(problem.buffers[index].size for index in rest)
        return Table(title, list(rows[0]), [*cells, [f"{len(rest):,} more, in allocation.json", f"{size:,}"]])
    return Table(title, list(rows[0]), cells, MAX_LISTED)


def _steps(file: BufferFile, index: int) -> str:
    buffer = file.problem.buffers[index]
    return f"{buffer.lower:,} to " + ("the end" if buffer.upper == FOREVER else f"{buffer.upper - 1:,}")


def _roots(dump: TileDump, index: int, most: int | None = None) -> str:
    shown = dump.roots[index][:most]
    rest = f" and {more:,} more" if (more := len(dump.roots[index]) - len(shown)) else ""
    return ", ".join(map(str, shown)) + rest or "none"


def _class(dump: TileDump, index: int) -> str:
    return "Ipu21Interleaved" if dump.problem.buffers[index].interleaved else "Ipu21Standard"
