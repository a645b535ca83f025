"""What the `score` command and the report show of a profile, for each of its two formats."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from tilewright.formats.units import format_count, format_energy, plural
from tilewright.kinds.spatial.pictures import Fields, breakdown, energies, many_core_pictures, tile_energy_map
from tilewright.report.entry import Part

_MOST_ROWS = 8
_MOST_LINKS = 4


@dataclass(frozen=True)
class ProfileView:
    """The view of a serial program. That of a many-core program overrides every method."""

    score: Fields
    profile: Fields

    def core_lines(self) -> Iterator[str]:
        return iter(())

    def ranking_lines(self) -> Iterator[str]:
        return ranking("Dearest loop nests", self.profile, "nests", "label")

    def report_parts(
        self, totals: Part, profiles: dict[str, Fields], legend: dict[str, str]
    ) -> Iterator[Part]:
        yield totals
        yield tile_energy_map(self.profile["tiles"], placed=bool(legend))
        yield breakdown("Energy by loop nest", energies(profiles, "nests", "path", "label"), legend)


class _ParallelView(ProfileView):
    @property
    def _at_ports(self) -> int:
        return int(self.score["instruction_issuing_processors"] - self.score["cores"])

    def core_lines(self) -> Iterator[str]:
        at_ports = f", and {self._at_ports:,} that only receive or send" if self._at_ports else ""
        yield f"Cores        {self.score['cores']:,}{at_ports}"
        if self.score["stall_cycles"] is not None:
            yield "Core cycles  {busy_cycles:,} busy, {stall_cycles:,} stalled".format(**self.score)

    def ranking_lines(self) -> Iterator[str]:
        yield from ranking("Dearest phases", self.profile, "phases", "label")
        if self.profile["cycles"]:
            yield from ranking("Longest phases", self.profile, "phases", "label", "cycles")
        if self.profile["links"]:
            yield "\nHottest links, in words:"
        for link in self.profile["links"][:_MOST_LINKS]:
            yield "  {words:>17,}  {direction} from ({column}, {row})".format(**link)

    def report_parts(
        self, totals: Part, profiles: dict[str, Fields], legend: dict[str, str]
    ) -> Iterator[Part]:
        score = self.score
        yield "This is a many-core program, so upstream's scorer cannot confirm its score."
        if score["cycles"]:
            yield (
                f"Summed over all cores, {score['busy_cycles']:,} cycles are busy and "
                f"{score['stall_cycles']:,} stalled. The fullest tile holds "
                f"{plural(score['max_tile_scratch_words'], 'word')}."
            )
        for link in self.profile["links"][:1]:
            route = "{direction} from ({column}, {row})".format(**link)
            yield f"The hottest link runs {route}, and carries {plural(link['words'], 'word')}."
        yield totals
        yield from many_core_pictures(self.profile, self._at_ports)


_VIEWS = {"tilewright.profile/1": ProfileView, "tilewright.chip-profile/1": _ParallelView}


def view_of(score: Fields, profile: Fields) -> ProfileView:
    return _VIEWS[profile["format"]](score, profile)


def ranking(title: str, profile: Fields, part: str, label: str, field: str = "energy_fj") -> Iterator[str]:
    """The largest entries of one part of a profile. Entries with the same label are added up."""
    sums: Counter[str] = Counter()
    for entry in profile[part]:
        sums[entry[label]] += entry[field]
    yield f"\n{title}:"
    for name, value in sums.most_common(_MOST_ROWS):
        shown = format_count(value) if field == "cycles" else format_energy(value)
        yield f"  {value / (profile[field] or 1):6.1%}  {shown:>9}  {name}"
