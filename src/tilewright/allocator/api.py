"""Allocating and checking the buffers of a file, whatever its format."""

from collections.abc import Callable
from dataclasses import replace

from tilewright.allocator.allocation import Allocation
from tilewright.allocator.formats.models.detection import ModelFile
from tilewright.allocator.formats.sources import BufferFile, PlacementSource, read_placement
from tilewright.allocator.proofs.checker import Violation, check_spans
from tilewright.allocator.solve import seconds_of, solve
from tilewright.progress import Progress, no_progress


def solve_file(
    file: BufferFile, time_limit: float, progress: Progress = no_progress
) -> tuple[BufferFile, Allocation]:
    """`solve`, with the file's warnings in the answer, and for a .tflite model what becomes of its arena.

    The answer is for the file that comes with it. That is `file`, unless it is a model that was split.
    """
    if isinstance(file, ModelFile):
        from tilewright.allocator.models import solve_model

        solved, answer = solve_model(file, seconds_of(time_limit), progress)
    else:
        solved, answer = file, solve(file.problem, time_limit, progress)
    return solved, replace(answer, warnings=list(file.warnings))


def check_file(
    file: BufferFile,
    placement: PlacementSource | None = None,
    warn: Callable[[str], None] = lambda _: None,
    encoding: str | None = None,
) -> list[Violation]:
    """The rules that a placement breaks; none if it is valid.

    `placement` is a placed file, an `allocation.json` or a list of addresses. Without one, the
    addresses are those that `file` itself records. `warn` gets the placed file's own warnings.
    """
    if isinstance(file, ModelFile):
        from tilewright.allocator.models import check_model

        return check_model(file, placement, warn)
    if placement is None:
        return check_spans(file.problem, file.recorded_spans())
    return check_spans(file.problem, *read_placement(placement, file.problem, warn, encoding))
