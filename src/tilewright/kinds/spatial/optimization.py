"""What optimization.json says of its checks, for the command and the report."""

from collections.abc import Iterator
from typing import Any, NamedTuple


class Finding(NamedTuple):
    text: str
    is_warning: bool = False


def describe_checks(optimization: dict[str, Any]) -> Iterator[Finding]:
    proof, execution = optimization["proof"], optimization["execution"]
    if proof["proved"]:
        yield Finding(f"Proved by {proof['method']}: both programs send the same bits on every tape.")
    else:
        yield Finding(
            f"The optimized program is not proved to send the same bits on every tape: {proof['reason']}. "
            "It rests on the tapes executed.",
            is_warning=True,
        )
    cuts = ", ".join(
        "{loop} cut from {count:,} to {executed:,}".format(**cut) for cut in execution["shortened"]
    )
    tapes = "1 seeded tape" if len(execution["trials"]) == 1 else f"{len(execution['trials'])} seeded tapes"
    yield Finding(f"Executed both {f'with {cuts},' if cuts else 'in full'} on {tapes}: the same bits.")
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
