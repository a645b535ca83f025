"""The verdict on a job's program, and its section of the report."""

from collections.abc import Iterator
from typing import Any

from tilewright.formats.units import format_count, format_energy
from tilewright.kinds.chip.pictures import TAPE, breakdown, many_core_pictures, tile_energy_map
from tilewright.pipeline.outcome import Outcome
from tilewright.report.drawing import Bars
from tilewright.report.entry import Detail, Part, Verdict

_FIGURES = {
    "energy_fj": ("score.json", "energy_fj"),
    "cycles": ("score.json", "cycles"),
    "cores": ("score.json", "cores"),
    "placed_energy_fj": ("placed-score.json", "energy_fj"),
    "placed_cycles": ("placed-score.json", "cycles"),
    "optimized_energy_fj": ("optimized-score.json", "energy_fj"),
    "energy_bound_fj": ("profile.json", "lower_bound_fj"),
    "naive_energy_fj": ("lowering.json", "naive_energy_fj"),
    "allocation": ("allocation.json", "status"),
    "height": ("allocation.json", "height"),
    "lower_bound": ("allocation.json", "lower_bound"),
    "timed_out": ("allocation.json", "timed_out"),
    "execution": ("execution.json", "status"),
    "correct": ("execution.json", "correct"),
    "total": ("execution.json", "total"),
}


def summarize(outcome: Outcome[Any]) -> Verdict:
    figures = {name: outcome.document(file).get(field) for name, (file, field) in _FIGURES.items()}
    figures["accuracy"] = figures["correct"] / figures["total"] if figures["total"] else None
    if outcome.has("score.json"):
        figures["cores"] = figures["cores"] or 1
    unknown = outcome.document("score.json").get("reason")
    return Verdict(
        findings=list(_findings(figures)),
        warnings=[unknown] if unknown else [],
        figures=figures,
        result=outcome.first_of("output.npy", "optimized.json.gz", "placed.json.gz", "score.json"),
        attention=bool(unknown),
    )


def illustrate(outcome: Outcome[Any], detail: Detail) -> Iterator[Part]:
    files = {"before": "profile.json", "after": "placed-profile.json"}
    profiles = {style: outcome.document(file) for style, file in files.items() if outcome.has(file)}
    if "before" not in profiles:
        return
    last, legend = (
        profiles.get("after", profiles["before"]),
        {style: f"{style} placement" for style in profiles},
    )

    def energies(part: str, key: str, label: str) -> dict[str, Any]:
        return {
            style: [(entry[key], entry[label], entry["energy_fj"]) for entry in profile[part]]
            for style, profile in profiles.items()
        }

    figures = summarize(outcome).figures
    yield _describe_placement(figures)
    yield _totals(figures)
    if "phases" in last:
        yield from _describe_cores(outcome.document("score.json"), last["links"])
        yield from many_core_pictures(last)
    else:
        yield tile_energy_map(last["tiles"], "after" in profiles)
        yield breakdown("Energy by loop nest", energies("nests", "path", "label"), legend)
    regions = energies("regions", "name", "name")
    for style, entries in regions.items():
        entries.append((TAPE, "the tape", profiles[style]["tape_energy_fj"]))
    yield breakdown(
        f"Energy by region, {format_energy(last['energy_fj'])} in all", regions, legend, shares=True
    )
    if passes := outcome.document("optimization.json").get("passes"):
        savings = [(each["name"], each["name"], each["saving_fj"]) for each in passes]
        yield breakdown("Energy saved by each pass of the optimizer", {"after": savings}, {})


def _findings(figures: dict[str, Any]) -> Iterator[str]:
    if figures["energy_fj"] is not None:
        before, after, optimized = (figures[f"{step}energy_fj"] for step in ("", "placed_", "optimized_"))
        energies = [format_energy(before)]
        if after is not None and format_energy(after) != energies[0]:
            energies.append(f"{format_energy(after)} once placed")
        if optimized is not None:
            energies.append(f"{format_energy(optimized)} once optimized")
        yield ", ".join(energies)
        if figures["cycles"] is None:
            yield "time unknown"
        elif figures["cores"] > 1:
            yield f"{format_count(figures['cycles'])} cycles on {figures['cores']:,} cores"
    if figures["execution"] == "matched":
        yield "execution matched"
    if figures["total"]:
        yield f"{figures['correct']:,} of {figures['total']:,} correct"


def _describe_placement(figures: dict[str, Any]) -> str:
    def cost(prefix: str) -> str:
        cycles = figures[f"{prefix}cycles"]
        return f"{figures[f'{prefix}energy_fj']:,} fJ" + ("" if cycles is None else f" and {cycles:,} cycles")

    before, after = figures["energy_fj"], figures["placed_energy_fj"]
    if after is None:
        return f"The program takes {cost('')}."
    if after == before:
        return f"The program takes {cost('')}. Placement saves nothing."
    saving = f"{format_energy(before - after)}, or {100 * (before - after) / before:.3g}%"
    return f"The program takes {cost('')} as written, and {cost('placed_')} once placed. That saves {saving}."


def _describe_cores(score: dict[str, Any], links: list[dict[str, Any]]) -> Iterator[str]:
    if score["cycles"]:
        yield (
            f"The program lasts {score['cycles']:,} cycles. Summed over all cores, {score['busy_cycles']:,} "
            f"cycles are busy and {score['stall_cycles']:,} stalled. The fullest tile holds "
            f"{score['max_tile_scratch_words']:,} words."
        )
    for link in links[:1]:
        yield "The hottest link runs {direction} from ({column}, {row}), and carries {words:,} words.".format(
            **link
        )


def _totals(row: dict[str, Any]) -> Bars:
    bound = row["energy_bound_fj"]
    energies = (
        ("naive loop, placed", "naive", row["naive_energy_fj"]),
        ("before placement", "before", row["energy_fj"]),
        ("after placement", "after", row["placed_energy_fj"]),
        ("lower bound", "bound", bound),
        ("optimized, with other instructions", "after", row["optimized_energy_fj"]),
    )
    return Bars(
        "Energy against the bound for these instructions",
        [
            (label, [(style, energy, format_energy(energy) + (f" ({energy / bound:.2f}×)" if bound else ""))])
            for label, style, energy in energies
            if energy is not None
        ],
    )
