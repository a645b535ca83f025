"""Many-core programs as JSON, both ways."""

from collections.abc import Iterable
from typing import Any

from tilewright.errors import TilewrightError
from tilewright.spatial.machine import COLUMNS, ROWS, TILE_CELLS
from tilewright.spatial.parallel.model import (
    BLOCK_CYCLIC,
    PARALLEL_FORMAT,
    REJECT,
    STALL,
    ParallelProgram,
    make_parallel_program,
)
from tilewright.spatial.parallel.nodes import (
    TILES,
    DistributedRegion,
    Grid,
    ParallelNode,
    Phase,
    PhaseLoop,
    PhaseTask,
)
from tilewright.spatial.program.model import BINARY32, I32_WRAP, MAX_INSTRUCTIONS, MODEL_SPEC_COMMIT
from tilewright.spatial.program.nodes import Region
from tilewright.spatial.program.parse import (
    BodyParser,
    MalformedError,
    check_header,
    check_keys,
    expected,
    parse_free_members,
    parse_integer,
    parse_regions,
)
from tilewright.spatial.program.serialize import (
    document_members,
    sorted_body,
    sorted_document,
    sorted_json,
    sorted_loop,
)

_FIXED_VALUES = {
    "format": (PARALLEL_FORMAT,),
    "model_spec_commit": (MODEL_SPEC_COMMIT,),
    "arithmetic": (BINARY32, I32_WRAP),
    "placement": (BLOCK_CYCLIC,),
    "contention": (STALL, REJECT),
}
_PROGRAM_KEYS = (*_FIXED_VALUES, "tape", "regions", "body", "metadata")


def parse_parallel(document: Any, name: str) -> ParallelProgram:
    try:
        check_header(document, _FIXED_VALUES, _PROGRAM_KEYS)
        tape = _parse_tape(document["tape"])
        regions = parse_regions(document["regions"], {"name", "words", "tiles", "block"}, _parse_region)
        parser = _PhaseParser({region.name for region in regions}, document["arithmetic"])
        body = parser.parse_phases(document["body"])
    except MalformedError as error:
        raise TilewrightError(f"{name}, {error.path}: {error.problem}") from None
    metadata, extras = parse_free_members(document, _PROGRAM_KEYS, name)
    arithmetic, contention = document["arithmetic"], document["contention"]
    return make_parallel_program(
        arithmetic, regions, body, metadata, tape=tape, name=name, contention=contention, extras=extras
    )


def _parse_tape(entry: Any) -> tuple[int, int]:
    try:
        check_keys(entry, {"input", "output"})
        received, sent = (parse_integer(entry[key], key, 0, MAX_INSTRUCTIONS) for key in ("input", "output"))
    except MalformedError as error:
        raise error.inside("tape") from None
    return received, sent


def _parse_region(region: Region, entry: Any) -> DistributedRegion:
    words = parse_integer(region.words, "words", 1, TILES * TILE_CELLS)
    return DistributedRegion(
        region.name, words, _parse_grid(entry, "tiles"), parse_integer(entry["block"], "block", 1)
    )


def _two(entry: Any, key: str, what: str) -> list[Any]:
    if not isinstance(entry[key], list) or len(entry[key]) != 2:
        raise expected(key, f"a list of two {what}", entry[key])
    return list(entry[key])


def _parse_grid(parent: Any, key: str) -> Grid:
    def pair(member: str, least: int) -> tuple[int, int]:
        across, up = _two(parent[key], member, "integers")
        return parse_integer(across, f"{member}[0]", least), parse_integer(up, f"{member}[1]", least)

    try:
        check_keys(parent[key], {"origin", "shape", "step"})
        grid = Grid(pair("origin", 0), pair("shape", 1), pair("step", 1))
    except MalformedError as error:
        raise error.inside(key) from None
    if grid.corner[0] >= COLUMNS or grid.corner[1] >= ROWS:
        last = (COLUMNS - 1, ROWS - 1)
        raise MalformedError(
            key, f"reaches tile {grid.corner}, off the chip, which ends at {last}. Move or shrink it."
        )
    return grid


class _PhaseParser(BodyParser):
    def parse_phases(self, entries: Any) -> tuple[ParallelNode, ...]:
        return self.parse_list(entries, "body", "phases and loops around phases", self._parse_outer)

    def _parse_outer(self, entry: dict[str, Any]) -> ParallelNode:
        if "loop" in entry:
            return PhaseLoop(*self.parse_loop(entry, self.parse_phases))
        if "op" in entry:
            raise MalformedError("", "is an instruction outside a task. Put it in a task of a phase.")
        check_keys(entry, {"phase"})
        return Phase(self.parse_list(entry["phase"], "phase", "tasks", self._parse_task))

    def _parse_task(self, entry: dict[str, Any]) -> PhaseTask:
        check_keys(entry, {"cores", "vars", "body"})
        cores, names = _parse_grid(entry, "cores"), _two(entry, "vars", "names")
        with self.variable(names[0], "vars[0]") as p, self.variable(names[1], "vars[1]") as r:
            return PhaseTask(cores, (p, r), self.parse_body(entry["body"]))


def parallel_bytes(program: ParallelProgram) -> bytes:
    """The document with its keys sorted and no white space, which is also what its digest covers."""
    members = {
        "format": PARALLEL_FORMAT,
        "placement": BLOCK_CYCLIC,
        "contention": program.contention,
        "tape": {"input": program.input_words, "output": program.output_words},
        "regions": [region._asdict() | {"tiles": region.tiles._asdict()} for region in program.regions],
    }
    return sorted_document(document_members(program) | members, _phases_text(program.body))


def _phases_text(body: Iterable[ParallelNode]) -> str:
    items = []
    for node in body:
        if isinstance(node, PhaseLoop):
            items.append(sorted_loop(node.variable, node.start, node.rounds, _phases_text(node.body)))
            continue
        tasks = (
            f'{{"body":{sorted_body(inner)},"cores":{sorted_json(cores._asdict())},"vars":{sorted_json(variables)}}}'
            for cores, variables, inner in node.tasks
        )
        items.append(f'{{"phase":[{",".join(tasks)}]}}')
    return f"[{','.join(items)}]"
