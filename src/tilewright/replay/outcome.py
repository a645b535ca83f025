"""The answer of a whole check, as replay.json and in words."""

from dataclasses import dataclass
from typing import Any

from tilewright.errors import VerificationError
from tilewright.replay.subject import Subject
from tilewright.replay.verdict import Rectangle, Verdict
from tilewright.store.tensors import Tensor


@dataclass(frozen=True)
class Outcome:
    subject: Subject
    verdict: Verdict
    difference: Tensor | None = None

    @property
    def verified(self) -> bool:
        return self.verdict.verified

    @property
    def blames_claim(self) -> bool:
        """Whether what is wrong is someone's claim, and not what the engine computed."""
        return not self.verified and self.subject.claim_name is not None

    @property
    def wrong_rectangles(self) -> tuple[Rectangle, ...]:
        return self.verdict.wrong_rectangles

    def document(self) -> dict[str, Any]:
        return self.verdict.document(self.subject.result.root)

    def rejection(self) -> VerificationError:
        rows, columns = self.subject.shape
        examples = "; ".join(
            f"row {row}, column {column}: expected {expected}, found {found}"
            for row, column, expected, found in self.verdict.first_mismatches
        )
        count = f"{self.verdict.mismatch_count:,} of {rows * columns:,} elements are wrong"
        finding = f"{count}. The first, counted from 0: {examples}."
        if self.blames_claim:
            message = f"{self.subject.claim_name} is not the product: {finding}"
        else:
            message = (
                f"Replay disagrees with gemm: {finding} The blocks concerned were discarded, and the same "
                "command computes them again. If it recurs, suspect the machine's memory or processor."
            )
        return VerificationError(message, **self.document())
