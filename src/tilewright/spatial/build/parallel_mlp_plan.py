"""How many cores share a learner's hidden units, and where its regions lie."""

from dataclasses import dataclass, replace

from tilewright.errors import TilewrightError
from tilewright.spatial.build.floor import CoreTeam, TapeImages, divide_up, store_tiles
from tilewright.spatial.build.mlp_nests import working_sizes
from tilewright.spatial.build.mlp_settings import CLASSES, MlpSettings
from tilewright.spatial.machine import COLUMNS, ROWS, TILE_CELLS
from tilewright.spatial.parallel.nodes import DistributedRegion, Grid


@dataclass(frozen=True)
class MlpPlan:
    """`shares` has the hidden units of each core, from the bottom up. None has more than `units`."""

    images: TapeImages
    store: Grid
    team: CoreTeam
    regions: list[DistributedRegion]
    units: int
    shares: list[range]


def plan_learner(settings: MlpSettings, cores: int) -> MlpPlan:
    """The plan with the fastest estimated training step. A learner that does not fit is refused."""
    features, width = settings.features, settings.width
    stored = {"train": settings.train * features, "labels": settings.train, "test": settings.test * features}
    images = TapeImages(sum(stored.values()), settings.test)
    stored |= {"corrections": 2 * settings.steps} if settings.is_adam else {}
    store = store_tiles(images, list(stored.values()))
    if (bottom := store.corner[1] + 1) >= ROWS:
        raise TilewrightError(
            f"mlp: on many cores the chip holds the tape's {images.input_words:,} words twice, and has no "
            "room for that. Lower train, test or features, or set chip_cores to 1."
        )
    choices = {divide_up(width, count) for count in range(1, min(cores, ROWS - bottom) + 1)}
    units = min(sorted(choices), key=lambda units: _step_cycles(settings, units))
    shares = [range(first, min(first + units, width)) for first in range(0, width, units)][::-1]
    column = Grid((COLUMNS // 2, bottom), (1, len(shares)))
    private = _lay_out(replace(settings, width=units), column)
    team = CoreTeam(column, {region.name: region.words // column.size for region in private})
    regions = [
        *private,
        *(DistributedRegion(name, words, store, 1) for name, words in stored.items()),
        *images.regions,
    ]
    return MlpPlan(images, store, team, regions, units, shares)


def _step_cycles(settings: MlpSettings, units: int) -> int:
    features, batch = settings.features, settings.batch
    update = 42 + 9 * settings.sqrt_steps if settings.is_adam else 6
    of_unit = 12 * batch * (features + CLASSES) + (features + CLASSES + 1) * update
    wave = 4 * features + CLASSES * (6 * units + 8)
    return units * of_unit + (batch + divide_up(settings.width, units) - 1) * wave


def _lay_out(share: MlpSettings, column: Grid) -> list[DistributedRegion]:
    """The hottest regions lie on a core's own tile, and the others beside it, where only its routes run."""
    sizes = (
        working_sizes(share)
        | {"x": share.batch * share.features, "y": share.batch}
        | ({"bc": 2} if share.is_adam else {})
    )
    reads = {"x": 2 * share.width, "d2": 2 * share.width, "h": 2 * CLASSES, "d1": share.features}
    reads |= {"w1": share.batch, "w2": 2 * share.batch}
    (middle, bottom), cores = column.origin, column.size
    left, right, free, regions = middle, middle + 1, TILE_CELLS, []
    for name in sorted(sizes, key=lambda name: (sizes[name] > TILE_CELLS // 64, -reads.get(name, 0))):
        tiles, first = divide_up(sizes[name], TILE_CELLS), middle
        if sizes[name] <= free:
            free -= sizes[name]
        elif middle - left < right - middle:
            first = left = left - tiles
        else:
            first, right = right, right + tiles
        block = divide_up(sizes[name], tiles)
        regions.append(
            DistributedRegion(name, block * tiles * cores, Grid((first, bottom), (tiles, cores)), block)
        )
    if left < 0 or right > COLUMNS:
        raise TilewrightError(
            f"mlp: each of {cores} cores would need {sum(sizes.values()):,} words, which do not fit its row "
            "of tiles. Lower batch, features or width, or change chip_cores."
        )
    return regions
