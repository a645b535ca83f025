"""The verdict on a job's program, and its section of the report."""

from collections.abc import Iterator
from typing import Any

from tilewright.formats.units import format_count, format_energy, format_share
from tilewright.kinds.spatial.optimization import describe_checks
from tilewright.kinds.spatial.pictures import TAPE, breakdown, energies
from tilewright.kinds.spatial.views import view_of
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
    "optimized_cycles": ("optimized-score.json", "cycles"),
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
    warnings = [unknown] if unknown else []
    if optimization := outcome.document("optimization.json"):
        warnings += [finding.text for finding in describe_checks(optimization) if finding.is_warning]
    return Verdict(
        findings=list(_findings(figures)),
        warnings=warnings,
        figures=figures,
        result=outcome.first_of("output.npy", "optimized.json.gz", "placed.json.gz", "score.json"),
        attention=bool(unknown),
    )


def illustrate(outcome: Outcome[Any], detail: Detail) -> Iterator[Part]:
    files = {"before": "profile.json", "after": "placed-profile.json"}
    profiles = {style: outcome.document(file) for style, file in files.items() if outcome.has(file)}
    if "before" not in profiles:
        return
    figures, last = summarize(outcome).figures, profiles.get("after", profiles["before"])
    reordered = last != profiles["before"]
    legend = {style: f"{style} placement" for style in profiles if reordered}
    profiles = profiles if reordered else {"after": last}

    yield _describe_placement(figures)
    view = view_of(outcome.document("score.json"), last)
    yield from view.report_parts(_totals(figures, reordered), profiles, legend)
    regions = energies(profiles, "regions", "name", "name")
    for style, entries in regions.items():
        entries.append((TAPE, profiles[style]["tape_energy_fj"]))
    yield breakdown(
        f"Energy by region, {format_energy(last['energy_fj'])} in all", regions, legend, shares=True
    )
    if optimization := outcome.document("optimization.json"):
        cost = "The optimized program takes {energy_after_fj:,} fJ and {cycles_after:,} cycles."
        checks = [finding.text for finding in describe_checks(optimization) if not finding.is_warning]
        yield " ".join([cost.format(**optimization), *checks])
        savings = [(each["name"], each["saving_fj"]) for each in optimization["passes"]]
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
    saving = f"{format_energy(before - after)}, or {format_share((before - after) / before)}"
    return f"The program takes {cost('')} as written, and {cost('placed_')} once placed. That saves {saving}."


def _totals(row: dict[str, Any], reordered: bool) -> Bars:
    bound = row["energy_bound_fj"]
    placement = (
        ("before placement", "before", row["energy_fj"]),
        ("after placement", "after", row["placed_energy_fj"]),
    )
    energies = (
        *(placement if reordered else [("this program", "after", row["energy_fj"])]),
        ("lower bound", "bound", bound),
        ("optimized, with other instructions", "after", row["optimized_energy_fj"]),
        ("naive serial loop, with other instructions", "naive", row["naive_energy_fj"]),
    )
    return Bars(
        "Energy against the bound for these instructions",
        [
            (label, [(style, energy, format_energy(energy) + (f" ({energy / bound:.2f}×)" if bound else ""))])
            for label, style, energy in energies
            if energy is not None
        ],
    )
