"""What optimization.json says of its checks, for the command and the report."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tilewright.formats.units import plural

_WITHOUT_PROOF = {
    "strong": "The evidence is strong: both ran in full on fingerprints, which hide a change in how any word "
    "is computed only by a rare coincidence.",
    "partial": "The evidence is partial: both ran on fingerprints, which show a change in how any word is "
    "computed, but with some loops shortened. What those loops carry was tested, and their later iterations "
    "run only on a tape of your own.",
    # Results from before the field existed.
    None: "It rests on the tapes executed.",
}


class Finding(NamedTuple):
    text: str
    is_warning: bool = False


def describe_checks(optimization: dict[str, Any]) -> Iterator[Finding]:
    if optimization.get("timed_out"):
        yield Finding(
            "The search stopped at its time limit, with the best program so far. "
            "A higher time_limit may save more.",
            is_warning=True,
        )
    if untiled := optimization.get("untiled_loops"):
        named = ", ".join("{loop} ({nodes:,} nodes)".format(**each) for each in untiled)
        yield Finding(
            f"The optimizer did not tile {plural(len(untiled), 'busy loop')} with too long a body: {named}. "
            "Writing repeated instructions as inner loops may save more.",
            is_warning=True,
        )
    proof, execution = optimization["proof"], optimization["execution"]
    if proof["proved"]:
        yield Finding(f"Proved by {proof['method']}: both programs send the same bits on every tape.")
    else:
        yield Finding(
            f"The optimized program is not proved to send the same bits on every tape: {proof['reason']}. "
            + _WITHOUT_PROOF[optimization.get("evidence")],
            is_warning=True,
        )
    yield from map(Finding, _describe_trials(execution))
    visits, limit = optimization["initialization_proof_visits"], optimization["initialization_proof_limit"]
    if optimization["submittable"]:
        yield Finding(f"Upstream's scorer needs {visits:,} of its {limit:,} visits to accept it.")
    elif visits is None:
        yield Finding(
            "Upstream's scorer would give up on the optimized program, as on the original. Clearing memory "
            "for it would cost more than the passes save.",
            is_warning=True,
        )
    else:
        yield Finding("Upstream's scorer does not accept i32-wrap arithmetic.")


def _describe_trials(execution: dict[str, Any]) -> Iterator[str]:
    trials = {trial["tape"]: trial for trial in execution["trials"]}
    own, fingerprints = trials.pop("own", None), trials.pop("fingerprints", None)
    cuts = ", ".join(
        "{loop} cut from {count:,} to {executed:,}".format(**cut) for cut in execution["shortened"]
    )
    tapes = [plural(len(trials), "seeded tape")] if trials else []
    tapes += [f"fingerprints ({_variety(fingerprints)})"] if fingerprints else []
    extent = f"with {cuts}," if cuts else "in full"
    yield f"Executed both {extent} on {' and on '.join(tapes)}: the same bits."
    if own:
        yield f"Executed both in full on your tape ({_variety(own)}): the same bits."


def _variety(trial: dict[str, Any]) -> str:
    return f"{plural(trial['output_words'], 'word')} sent, {trial['distinct_words']:,} distinct"
