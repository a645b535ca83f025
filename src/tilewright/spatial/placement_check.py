"""The check of a program's placement. It shares no logic with the search."""

from typing import Any

import numpy as np

from tilewright.errors import VerificationError
from tilewright.spatial.machine import Integers
from tilewright.spatial.parallel.model import AnyProgram
from tilewright.spatial.parallel.nodes import TILES, ChipRegion, member_tiles
from tilewright.spatial.program.nodes import Region


def check_placement(original: AnyProgram, placed: AnyProgram, allocation: dict[str, Any]) -> None:
    """Raise unless `placed` is `original` with its regions where `allocation` says, and is no dearer.

    Upstream's proof of initialization walks the same body until the same number of words is written, so a
    placement that passes takes exactly as many visits as the original.
    """

    def require(holds: bool, otherwise: str) -> None:
        if not holds:
            raise VerificationError(
                f"{original.name}: the placement {otherwise}. "
                "This is a fault in Tilewright; please report it."
            )

    for member in ("arithmetic", "body", "metadata", "extras", "contention"):
        before, after = (getattr(program, member, None) for program in (original, placed))
        require(before == after, f"changed the program's {member}")
    require(sorted(original.regions) == sorted(placed.regions), "added, dropped or resized a region")
    require(len(allocation["addresses"]) == len(original.regions), "does not have one address per region")
    address_of = dict(zip(original.regions, allocation["addresses"], strict=True))
    free = np.ones(TILES, np.int64)
    for region in placed.regions:
        memories, words = _shares(region)
        require(address_of[region] == free[memories[0]], f"misstates the address of region {region.name!r}")
        free[memories] += words
    require(allocation["height"] == free.max(), "misstates its height")
    before, after = allocation["energy_before_fj"], allocation["energy_after_fj"]
    require(after <= before, "is dearer than the original")
    require(after >= allocation["energy_bound_fj"], "claims less energy than is possible")
    require(allocation["saving_fj"] == before - after, "misstates its saving")


def _shares(region: Region | ChipRegion) -> tuple[Integers, Integers]:
    """The memories that hold a region, word 0's first, and the words in each. A serial program has one."""
    if not isinstance(region, ChipRegion):
        return np.array([0]), np.array([region.words])
    block, size = min(region.block, region.words), region.tiles.size
    last = (region.words - 1) // block
    members = np.arange(min(size, last + 1))
    words = ((last - members) // size + 1) * block
    words[last % size] -= -region.words % block
    return member_tiles(members, *region.tiles.numbering), words
