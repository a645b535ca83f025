"""The parts of the execute stage that product, program and `mlp` jobs share."""

from typing import Any

from tilewright.errors import VerificationError
from tilewright.pipeline.step import JobStep


def programs_to_run(step: JobStep[Any]) -> list[str]:
    """The programs that the job has written, each as the file `<name>.json.gz`."""
    return ["placed", "optimized"] if step.has_artifact("optimized.json.gz") else ["placed"]


def require(matched: bool, program: str, reference: str) -> None:
    if not matched:
        raise VerificationError(
            f"The {program} program's result differs from that of {reference}. "
            "This is a fault in Tilewright or in the machine; please report it."
        )


def write_skipped(step: JobStep[Any], reason: str) -> None:
    step.skipped = reason
    _write(step, status="skipped", reason=reason, compared_with=None)


def write_matched(step: JobStep[Any], **found: object) -> None:
    _write(step, status="matched", reason=None, **found)


def _write(step: JobStep[Any], **fields: object) -> None:
    step.write_json("execution.json", {"format": "tilewright.execution/1", **fields})
