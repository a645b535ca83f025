"""Putting a large product's operands in the store as tiles, which shards and threads do side by side."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial, reduce
from itertools import groupby
from math import prod
from pathlib import Path
from typing import TypeVar

from tilewright.arithmetic.elements import Elements, ElementType, narrowest_type
from tilewright.arithmetic.systems import NumberSystem
from tilewright.arithmetic.validation import SystemValidator
from tilewright.formats.matrices.matrix import open_matrix, peek, peek_shape
from tilewright.formats.matrices.source import Areas, MatrixStream
from tilewright.formats.matrices.validation import Place
from tilewright.formats.units import MIB
from tilewright.kinds.product.ingest import ProductStep, ingest, source_of, store_of, while_unchanged
from tilewright.kinds.product.record import StoredInput
from tilewright.kinds.product.sizes import LARGE_ELEMENTS, is_large
from tilewright.kinds.product.sources import OPERAND_KEYS
from tilewright.native.threads import Team
from tilewright.pipeline.inputs import changed_meanwhile
from tilewright.pipeline.layout import FIRST_STAGE
from tilewright.pipeline.meter import ELEMENTS
from tilewright.progress import counter
from tilewright.store.grid import Grid
from tilewright.store.notes import WHOLE, NoteFolder, Share, key_of, share_of
from tilewright.store.roots import hash_sections, with_root
from tilewright.store.tensors import DamagedTensorError
from tilewright.store.tiled import TiledTensor
from tilewright.store.tiles import Range, put_tile
from tilewright.urls.url import as_path

_LEAST_RUN_TILES = 16
_MOST_RUNS = 512
_BATCH_ELEMENTS = 1 << 29  # What a kill can lose of each lane's work, unless a run is longer.
# A value that is converted or reduced as it is read is held in several types at once.
_BYTES_PER_CONVERTED_ELEMENT = 48
_COPIES_OF_A_READ_ELEMENT = 5
_MOST_READ_ELEMENTS = 1 << 24
SMALL_FILE_BYTES = 16 * MIB
# A file's chunk is decoded again for each run of tiles that it meets.
_MOST_DECODINGS = 4

Result = TypeVar("Result")


def grid_for(areas: Areas, system: NumberSystem) -> Grid:
    """True integers are as wide as their file's, since their values are not yet known."""
    return Grid.for_operand(areas.shape, (system.dtype or areas.dtype).itemsize)


def can_be_tiled(areas: Areas, system: NumberSystem) -> bool:
    (height, width), (tall, wide) = grid_for(areas, system).tile, map(min, areas.chunk, areas.shape)
    return -(-tall // height) * -(-wide // (width * _LEAST_RUN_TILES)) <= _MOST_DECODINGS


def runs_of(grid: Grid) -> list[range]:
    """Consecutive tiles, counted row by row."""
    length = max(_LEAST_RUN_TILES, -(-grid.tile_count // _MOST_RUNS))
    return [range(grid.tile_count)[start : start + length] for start in range(0, grid.tile_count, length)]


def tiled_operands(step: ProductStep) -> "dict[str, TiledOperand] | None":
    """None for a product that is kept in chunks. A small operand of any format follows the other one."""
    if not step.settings.is_plain:
        return None
    operands = {}
    for key in OPERAND_KEYS:
        header = peek(source_of(step, key))
        if header and header.areas and can_be_tiled(header.areas, step.settings.system):
            operands[key] = TiledOperand(step, key, header.areas, header.word)
    if len(operands) == 1 and any(prod(each.shape) > LARGE_ELEMENTS for each in operands.values()):
        [key] = set(OPERAND_KEYS) - operands.keys()
        operands |= _small_operand(step, key)
    shapes = [operands[key].shape for key in OPERAND_KEYS if key in operands]
    return {key: operands[key] for key in OPERAND_KEYS} if len(shapes) == 2 and is_large(*shapes) else None


def _small_operand(step: ProductStep, key: str) -> "dict[str, TiledOperand]":
    shape, path = peek_shape(source_of(step, key)), source_of(step, key).path
    if (prod(shape) > LARGE_ELEMENTS) if shape else as_path(path or "").stat().st_size > SMALL_FILE_BYTES:
        return {}
    stored = ingest(step, key)
    if len(stored.shape) != 2 or prod(stored.shape) > LARGE_ELEMENTS:
        return {}
    tensor = store_of(step).open(stored.root)
    return {
        key: TiledOperand(
            step, key, Areas(tensor.shape, False, tensor.dtype, tensor.area), stored.word, stored
        )
    }


class _NarrowValidator(SystemValidator):
    """Leaves values in their file's type, as tiles are narrow. No machine integer is too wide for it."""

    def __init__(self, system: NumberSystem) -> None:
        super().__init__(system, dtype=narrowest_type(0, 1 << 64))

    def validate(self, values: Elements, place: Place) -> Elements:
        return self.elements(values, place)


@dataclass(frozen=True)
class TiledOperand:
    """Tiles lie as the file does, so a matrix and its transpose share them.

    A small operand that can only be read in order is `held` in chunks first.
    """

    step: ProductStep
    key: str
    areas: Areas
    word: str | None
    held: StoredInput | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.areas.shape[::-1] if self.areas.is_transposed else self.areas.shape

    @property
    def _grid(self) -> Grid:
        return grid_for(self.areas, self.step.settings.system)

    @property
    def _bytes_per_element(self) -> int:
        system, dtype = self.step.settings.system, self.areas.dtype
        if system.dtype and system.has_wide_residues:
            return _BYTES_PER_CONVERTED_ELEMENT + _COPIES_OF_A_READ_ELEMENT * system.dtype.itemsize
        is_kept = dtype.kind in "iu" and (system.wraps or not system.modulus)
        return _COPIES_OF_A_READ_ELEMENT * dtype.itemsize if is_kept else _BYTES_PER_CONVERTED_ELEMENT

    @property
    def _shares_of_memory(self) -> int:
        """One to validate in, and for a URL one more to hold what has been fetched."""
        return 2 if self.areas.hold else 1

    @property
    def _notes(self) -> NoteFolder:
        return NoteFolder(store_of(self.step).blobs)

    def put_tiles(self, share: Share = WHOLE, again: bool = False) -> None:
        """Store the runs of a share that have no note, or all of them `again`."""
        step, keys, runs = self.step, self._keys(), runs_of(self._grid)
        missing = [run for run in share_of(len(runs), share) if again or self._notes.load(keys[run]) is None]
        if not missing:
            return
        tile = self._grid.tile_elements
        least = tile * self._bytes_per_element + 8 * prod(self.areas.chunk) * self.areas.dtype.itemsize
        lanes = max(
            1, min(step.threads, len(missing), step.settings.memory // least // self._shares_of_memory)
        )
        at_once = lanes * max(1, _BATCH_ELEMENTS // (tile * len(runs[0])))
        notes: dict[str, bytes] = {}

        def put(_: int, run: int) -> None:
            notes[keys[run]] = self._put_run(runs[run], step.settings.memory // lanes, advance)

        with Team(lanes) as team, step.progress(ELEMENTS) as progress:
            advance = counter(progress, sum(self._size(tile) for run in missing for tile in runs[run]))
            for start in range(0, len(missing), at_once):
                # A note must never vouch for bytes that were not those of its key.
                while_unchanged(step, self.key, partial(team.run, put, missing[start : start + at_once]))
                while notes:
                    self._notes.save(*notes.popitem())

    def hash_sections(self, share: Share) -> None:
        step = self.step
        self._mending(partial(hash_sections, self._tensor()[0], step.settings.memory, step.threads, share))

    def stored(self) -> StoredInput:
        """Does whatever no shard has."""
        tensor, reduced, notes = self._tensor()
        tensor = self._mending(partial(with_root, tensor, self.step.settings.memory, self.step.threads))
        return StoredInput(
            tensor.root,
            tensor.shape,
            reduced,
            tensor.extent.magnitude,
            notes,
            word=self.word,
            tiles=tensor.save(),
        )

    def restore(self) -> None:
        self.put_tiles(again=True)
        self._tensor()[0].save()

    def _mending(self, read: Callable[[], Result]) -> Result:
        """A power cut can tear a tile and spare its note."""
        with suppress(DamagedTensorError):
            return read()
        self.put_tiles(again=True)
        return read()

    def _keys(self) -> list[str]:
        """They leave out `transpose`, which changes no tile."""
        step, source = self.step, source_of(self.step, self.key)
        options = asdict(replace(source, path=None, transpose=False))
        origin = (
            self.held.root
            if self.held
            else [step.inputs.digests.get(self.key), options, Path(source.name).suffixes]
        )
        return [
            key_of(step.task.recipes[FIRST_STAGE], step.settings.system.name, origin, run.start)
            for run in runs_of(self._grid)
        ]

    def _tensor(self) -> tuple[TiledTensor, bool, tuple[str, ...]]:
        """Also whether a value was reduced, and the reader's notes."""
        self.put_tiles()
        found = [json.loads(self._notes.load(key) or b"") for key in self._keys()]
        extent = reduce(Range.joined, (Range(*run["extent"]) for run in found))
        dtype: ElementType = self.step.settings.system.dtype or narrowest_type(*extent)
        digests = [digest for run in found for digest in run["tiles"]]
        tensor = TiledTensor(self._grid, dtype, extent, digests=digests, store=store_of(self.step))
        tensor = tensor.transposed() if self.areas.is_transposed else tensor
        if self.held:
            return tensor, self.held.reduced, self.held.notes
        return (
            tensor,
            any(run["reduced"] for run in found),
            tuple(dict.fromkeys(note for run in found for note in run["notes"])),
        )

    def _size(self, tile: int) -> int:
        band, strip = divmod(tile, self._grid.counts[1])
        return len(self._grid.span(0, band)) * len(self._grid.span(1, strip))

    def _put_run(self, run: range, memory: int, advance: Callable[[int], object]) -> bytes:
        grid, blobs, strips = self._grid, self._notes.blobs, self._grid.counts[1]
        memory //= self._shares_of_memory
        at_once = max(1, min(memory // self._bytes_per_element, _MOST_READ_ELEMENTS) // grid.tile_elements)
        ahead = memory // (grid.tile_elements * self.areas.dtype.itemsize) if self.areas.hold else 0
        together = max(at_once, ahead)
        validator, tiles, extent = _NarrowValidator(self.step.settings.system), [], Range()
        with self._open(validator) as stream:
            assert stream.areas
            for (band, _), group in groupby(
                run, lambda tile: (tile // strips, (tile - run.start) // together)
            ):
                rows, all_spans = grid.span(0, band), [grid.span(1, tile % strips) for tile in group]
                if stream.areas.hold:
                    stream.areas.hold(rows, range(all_spans[0].start, all_spans[-1].stop))
                for first in range(0, len(all_spans), at_once):
                    spans = all_spans[first : first + at_once]
                    values = stream.areas.read(rows, range(spans[0].start, spans[-1].stop))
                    for span in spans:
                        digest, own = put_tile(
                            blobs, values[:, span.start - spans[0].start :][:, : len(span)]
                        )
                        tiles.append(digest)
                        extent = extent.joined(own)
                    advance(values.size)
        return json.dumps(
            {"tiles": tiles, "extent": extent, "reduced": validator.reduced, "notes": list(stream.notes)}
        ).encode()

    @contextmanager
    def _open(self, validator: SystemValidator) -> Iterator[MatrixStream]:
        if self.held:
            yield MatrixStream(self.areas.shape, iter(()), areas=self.areas)
            return
        step = self.step
        with open_matrix(
            source_of(step, self.key), store_of(step).directory, step.settings.memory, validator
        ) as stream:
            if stream.areas is None or stream.areas.shape != self.areas.shape:
                raise changed_meanwhile(step.input_path(self.key))
            yield stream
