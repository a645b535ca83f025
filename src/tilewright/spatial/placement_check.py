"""The check of a program's placement. It shares no logic with the search."""

from typing import Any

import numpy as np

from tilewright.errors import VerificationError
from tilewright.spatial.parallel.nodes import TILES
from tilewright.spatial.program.model import Program


def check_placement(original: Program, placed: Program, allocation: dict[str, Any]) -> None:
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
        memories, words = region.words_by_memory()
        require(address_of[region] == free[memories[0]], f"misstates the address of region {region.name!r}")
        free[memories] += words
    require(allocation["height"] == free.max(), "misstates its height")
    before, after = allocation["energy_before_fj"], allocation["energy_after_fj"]
    require(after <= before, "is dearer than the original")
    require(after >= allocation["energy_bound_fj"], "claims less energy than is possible")
    require(allocation["saving_fj"] == before - after, "misstates its saving")
