"""What the execute stage does alike for a product and for a tape."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import VerificationError
from tilewright.pipeline.meter import INSTRUCTIONS
from tilewright.pipeline.step import JobStep
from tilewright.spatial.api import Program
from tilewright.spatial.run.execute import execute


def output_of(
    step: JobStep[Any], program: Program, tape: NDArray[np.uint32], name: str
) -> NDArray[np.uint32]:
    with step.progress(INSTRUCTIONS) as progress:
        return execute(program, tape, name, progress=progress).output


def compare(found: NDArray[Any], expected: NDArray[Any], reference: str) -> None:
    if not np.array_equal(found, expected):
        raise VerificationError(
            f"The placed program's output differs from that of {reference}. "
            "This is a fault in Tilewright or in the machine; please report it."
        )


def write_skipped(step: JobStep[Any], reason: str) -> None:
    step.skipped = reason
    _write(step, status="skipped", reason=reason, compared_with=None)


def write_matched(step: JobStep[Any], **found: object) -> None:
    _write(step, status="matched", reason=None, **found)


def _write(step: JobStep[Any], **fields: object) -> None:
    step.write_json("execution.json", {"format": "tilewright.execution/1", **fields})
