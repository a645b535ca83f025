"""Work on a tiled product that every shard needs, or that follows the check, is done once and in sections."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from tilewright.replay.areas import Rectangle
from tilewright.replay.notes import Notes
from tilewright.replay.subject import Subject
from tilewright.store.notes import WHOLE, NoteFolder, Share, key_of, share_of

_SECTION_ELEMENTS = 1 << 30  # A few seconds' reading, which is what a kill can lose.
_MOST_SECTIONS = 512


@dataclass(frozen=True)
class Sections:
    """Each section's result is a note in the store. Whoever needs one that is missing makes it."""

    folder: NoteFolder | None = None
    key: str = ""
    shards: int = 1
    share: Share = WHOLE

    @classmethod
    def of(cls, subject: Subject, notes: Notes | None) -> "Sections":
        if notes is None or not subject.is_tiled:
            return cls()
        return cls(
            NoteFolder(subject.sums.store.blobs), key_of(notes.key, subject.digest.hex()), notes.shards
        )

    def of_shard(self, shard: int) -> "Sections":
        return replace(self, share=(shard, self.shards))

    def count(self, elements: int) -> int:
        """Into how many sections to cut the reading of so many elements."""
        return max(self.shards, min(_MOST_SECTIONS, elements // _SECTION_ELEMENTS)) if self.folder else 1

    def results(
        self, name: str, areas: list[Rectangle], work: Callable[[Rectangle], bytes]
    ) -> Iterator[tuple[Rectangle, bytes]]:
        """Those of this share of the areas, in order."""
        for area in (areas[index] for index in share_of(len(areas), self.share) if areas[index].size):
            if self.folder and len(areas) > 1:
                yield area, self.folder.get(key_of(self.key, name, area), partial(work, area))
            else:
                yield area, work(area)
