"""The stages on the spatial computer, for the kinds that have them."""

from tilewright.formats.units import MIB
from tilewright.pipeline.kind import Needs, Stage

_SCORES = {"score.json": "score", "profile.json": "profile"}
_PLACE = Stage(
    "allocate",
    "tilewright.kinds.chip.place:run",
    {
        "allocation.json": "program-allocation",
        "placed.json.gz": "program",
        "placed-score.json": "score",
        "placed-profile.json": "profile",
    },
)

PRODUCT_STAGES = (
    Stage(
        "lower",
        "tilewright.kinds.chip.lower:run",
        {"program.json.gz": "program", "lowering.json": "lowering"},
    ),
    Stage("score", "tilewright.kinds.chip.score:run", _SCORES),
    _PLACE,
    Stage("execute", "tilewright.kinds.chip.execute_product:run", {"execution.json": "execution"}),
)


def program_stages(score_step: str) -> tuple[Stage, ...]:
    """`score_step` reads or builds the program, and then scores it."""
    return (
        Stage("score", score_step, {"program.json.gz": "program", **_SCORES}),
        _PLACE,
        Stage(
            "execute",
            "tilewright.kinds.chip.execute_tape:run",
            {"execution.json": "execution", "output.npy": None},
        ),
    )


def chip_needs(stage: str) -> Needs:
    return Needs(memory_bytes=3072 * MIB) if stage == "execute" else Needs()
