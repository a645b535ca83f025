"""What a product will cost, by the plans that would run it and no more of its inputs than their headers."""

from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

from tilewright.arithmetic.elements import I32, ElementType, narrowest_type
from tilewright.arithmetic.stacking import Stacking, worded_shape
from tilewright.arithmetic.systems import NumberSystem
from tilewright.arithmetic.validation import SystemValidator, with_validator
from tilewright.errors import TilewrightError
from tilewright.formats.matrices.matrix import AMPLE_MEMORY, open_matrix, peek_shape, read_header
from tilewright.formats.matrices.source import Areas, MatrixSource, Shape, checked_shape, stored_shape
from tilewright.formats.words import Word
from tilewright.gemm.plan import make_plan
from tilewright.gemm.tiled.plan import make_tiled_plan
from tilewright.kinds.product.manifest import stacking_of
from tilewright.kinds.product.rates import core_seconds
from tilewright.kinds.product.settings import ProductJob
from tilewright.kinds.product.sizes import LARGE_ELEMENTS, is_gram, is_large, operand_sources
from tilewright.kinds.product.tiling import SMALL_FILE_BYTES, can_be_tiled, runs_of
from tilewright.pipeline.jobs import Job
from tilewright.replay.costs import CheckCost, cost_of_check
from tilewright.replay.subject import Resources, Subject
from tilewright.store.expression import Expression
from tilewright.store.grid import Grid
from tilewright.store.manifest import usual_chunk_bytes
from tilewright.store.roots import sections_of
from tilewright.store.tensors import Store, Tensor
from tilewright.store.tiled import AnyTensor, TiledTensor
from tilewright.store.tiles import Range
from tilewright.urls.url import as_path, files_under

_NOWHERE = Store(Path())
_FILES_OF_A_JOB = 20
_FILES_OF_A_SHARD = 2  # A log and its metrics.


@dataclass(frozen=True)
class Estimate:
    """`multiply_adds` are gemm's. Bytes are as stored, and like `files` and `core_hours` cover all stages."""

    shape: tuple[int, int, int]
    multiply_adds: int
    check_multiply_adds: int
    bytes_read: int
    bytes_written: int
    files: int
    shard_memory_bytes: int
    core_hours: float
    shards: int
    suggested_shards: int


@dataclass(frozen=True)
class _Operand:
    """`extent` is that of its residues, and `width` the bytes in which the store keeps each."""

    shape: Shape
    extent: Range
    width: int
    file_bytes: int
    areas: Areas | None

    @property
    def stored_bytes(self) -> int:
        return self.width * prod(self.shape)


@dataclass
class _Tally:
    multiply_adds: int = 0
    read: float = 0
    written: float = 0
    files: int = 0

    def add(self, read: float = 0, written: float = 0, files: int = 0) -> None:
        self.read, self.written, self.files = self.read + read, self.written + written, self.files + files


def estimate(job: Job[ProductJob], threads: int) -> Estimate:
    settings, system, shards = job.settings, job.settings.system, job.needs("gemm").shards
    sources = operand_sources(settings.sources, job.paths)
    left, right = operands = [_operand(source, system) for source in sources]
    stacking = stacking_of(
        left.shape,
        right.shape,
        " and ".join(
            f"{source.name} is {worded_shape(each.shape)}"
            for source, each in zip(sources, operands, strict=True)
        ),
    )
    checked_shape(stacking.shape, "The product")
    largest = stacking.depth * left.extent.magnitude * right.extent.magnitude
    extent = _residues(Range(-largest if left.extent.least or right.extent.least else 0, largest), system)
    result = _Operand(stacking.shape, extent, extent.narrow_type.itemsize, 0, None)

    tally = _Tally(files=_FILES_OF_A_JOB)
    tally.add(
        read=sum(
            {source.path: each.file_bytes for source, each in zip(sources, operands, strict=True)}.values()
        )
    )
    compute = _in_tiles if settings.is_plain and _is_tiled(left, right) else _in_chunks
    *tensors, sums = compute(tally, job, operands, result, is_gram(*sources))
    expression = Expression.of(tensors[0], tensors[1], system, left_shape=left.shape, right_shape=right.shape)
    resources = Resources(settings.memory, threads, _NOWHERE.directory)
    check = cost_of_check(Subject(expression, sums, method=settings.method), resources, shards, largest)
    _check_and_publish(tally, job, check, [left, right, result], sums)
    for stage in ("manifest", "gemm", "replay") if shards > 1 else ():
        tally.add(files=_FILES_OF_A_SHARD * job.needs(stage).shards * len(job.needs(stage).passes))

    work = tally.multiply_adds, check.multiply_adds, tally.read + tally.written
    return Estimate(
        (stacking.rows, stacking.depth, stacking.columns),
        tally.multiply_adds,
        check.multiply_adds,
        round(tally.read),
        round(tally.written),
        tally.files,
        job.needs("gemm").memory_bytes,
        core_seconds(system, left.extent, right.extent, *work) / 3600,
        shards,
        settings.suggested_shards(job.paths),
    )


def _operand(source: MatrixSource, system: NumberSystem) -> _Operand:
    path = as_path(source.path) if source.path else None
    files = [] if path is None else files_under(path) if path.is_dir() else [path]
    size = sum(file.stat().st_size for file in files)
    header = read_header(source)
    shape = header.array_shape if header else peek_shape(source) or _counted_shape(source, size, system)
    name = (header and header.word) or source.dtype or ("int8" if source.fill else None)
    word = Word.named(name) if name else Word.of(system.dtype or I32)
    given = Range(*word.limits)
    extent = _residues(given, system)
    areas = header.areas if header and header.areas and can_be_tiled(header.areas, system) else None
    return _Operand(shape, extent, min(given.narrow_type.itemsize, extent.narrow_type.itemsize), size, areas)


def _counted_shape(source: MatrixSource, size: int, system: NumberSystem) -> Shape:
    if size > SMALL_FILE_BYTES:
        raise TilewrightError(
            f"{source.name}: has no header that gives its shape. State it: "
            f"'{{path: {source.name}, shape: [rows, columns]}}'."
        )

    def count(validator: SystemValidator) -> Shape:
        with open_matrix(source, None, AMPLE_MEMORY, validator) as stream:
            return stream.array_shape

    return with_validator(system, count)[0]


def _residues(values: Range, system: NumberSystem) -> Range:
    if system.modulus is None:
        return values
    least = -system.modulus // 2 if system.wraps else 0
    whole = Range(least, least + system.modulus - 1)
    return values if values.joined(whole) == whole else whole


def _is_tiled(left: _Operand, right: _Operand) -> bool:
    """A small operand that can only be read in order follows a large one."""
    if len(left.shape) != 2 or len(right.shape) != 2:
        return False
    if left.areas and right.areas:
        return is_large(left.shape, right.shape)
    pairs = (left, right), (right, left)
    return any(one.areas and prod(one.shape) > LARGE_ELEMENTS >= prod(other.shape) for one, other in pairs)


def _in_tiles(
    tally: _Tally, job: Job[ProductJob], operands: list[_Operand], result: _Operand, gram: bool
) -> list[AnyTensor]:
    system, memory, shards = job.settings.system, job.settings.memory, job.needs("gemm").shards

    def rooted(grid: Grid, matrix: _Operand) -> TiledTensor:
        tensor = TiledTensor(grid, _element_type(matrix, system), matrix.extent, digests=[], store=_NOWHERE)
        spilled = matrix.stored_bytes * (tensor.band_bytes > memory)
        tally.add(matrix.stored_bytes + spilled, spilled, 1 + len(sections_of(tensor)))
        return tensor

    def ingested(each: _Operand) -> TiledTensor:
        dtype = system.dtype or (each.areas.dtype if each.areas else _element_type(each, system))
        grid = Grid.for_operand(stored_shape(each.shape), dtype.itemsize)
        tally.add(each.file_bytes, each.stored_bytes, grid.tile_count + len(runs_of(grid)))
        return rooted(grid, each)

    tensors = [left := ingested(operands[0])]
    if gram:
        tensors.append(replace(rooted(left.grid.transposed(), operands[1]), is_transposed=True))
    else:
        tensors.append(ingested(operands[1]))
    plan = make_tiled_plan(tensors[0], tensors[1], system, memory, gram)
    blocks, slices = list(plan.blocks()), len(plan.slices)
    tally.multiply_adds = sum(map(plan.volume, blocks))
    for indices in plan.shares_of_blocks(shards):
        counts = plan.elements_read(blocks[index] for index in indices)
        tally.add(sum(count * each.width for count, each in zip(counts, operands, strict=True)))
    tally.add(0, result.stored_bytes, plan.output_grid.tile_count + len(blocks))
    if slices > 1:
        partial_sums = sum(block.area for block in blocks)
        files = partial_sums // plan.output_grid.tile_elements + len(plan.places)
        tally.add(partial_sums * result.width, partial_sums * result.width, files)
    return [*tensors, rooted(plan.output_grid, result)]


def _in_chunks(
    tally: _Tally, job: Job[ProductJob], operands: list[_Operand], result: _Operand, gram: bool
) -> list[AnyTensor]:
    system, (left, right) = job.settings.system, operands

    def put(matrix: _Operand) -> Tensor:
        dtype = _element_type(matrix, system)
        count = -(-prod(matrix.shape) * dtype.itemsize // usual_chunk_bytes(dtype))
        tally.add(matrix.file_bytes, matrix.stored_bytes, 1 + count)
        return Tensor(
            stored_shape(matrix.shape), usual_chunk_bytes(dtype), ["1" * 64] * count, _NOWHERE, dtype=dtype
        )

    tensors = (
        put(left),
        put(right),
        put(replace(result, shape=Stacking.of(left.shape, right.shape).stored_shape)),
    )
    expression = Expression.of(*tensors[:2], system, left_shape=left.shape, right_shape=right.shape)
    magnitudes = left.extent.magnitude, right.extent.magnitude
    plan = make_plan(expression, job.settings.memory, magnitudes=magnitudes, gram=gram)
    packing = (left.stored_bytes + right.stored_bytes) / (tensors[0].byte_length + tensors[1].byte_length)
    tally.multiply_adds = prod(result.shape) * expression.stacking.depth
    checkpoints = result.stored_bytes * -(-expression.stacking.depth // plan.document()["block_depth"])
    tally.add(plan.bytes_read_bound * packing + checkpoints, checkpoints, plan.block_count)
    return list(tensors)


def _check_and_publish(
    tally: _Tally, job: Job[ProductJob], check: CheckCost, matrices: list[_Operand], sums: AnyTensor
) -> None:
    result = matrices[-1]
    tally.add(sum(times * each.stored_bytes for times, each in zip(check.readings, matrices, strict=True)))
    tally.add(
        result.stored_bytes,
        prod(result.shape) * max(sums.dtype.itemsize, 8 * (job.settings.system.modulus is None)),
    )
    if job.settings.result == "zarr":  # Each chunk has a file, and so has its remembered digest.
        tally.add(
            files=2 * (sums.grid.tile_count if isinstance(sums, TiledTensor) else len(sums.chunk_digests))
        )
    elif isinstance(sums, TiledTensor) and sums.band_bytes > job.settings.memory // 2:
        tally.add(result.stored_bytes, result.stored_bytes)


def _element_type(matrix: _Operand, system: NumberSystem) -> ElementType:
    return system.dtype or narrowest_type(*matrix.extent)
