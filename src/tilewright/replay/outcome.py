"""The answer of a whole check, as replay.json and in words."""

from dataclasses import dataclass
from typing import Any

from tilewright.arithmetic.systems import shown_number
from tilewright.errors import VerificationError
from tilewright.formats.units import plural
from tilewright.replay.areas import Rectangle
from tilewright.replay.overflow import Overflow
from tilewright.replay.probabilistic import ERROR_BOUND
from tilewright.replay.sources import stored
from tilewright.replay.subject import Subject
from tilewright.replay.verdict import ReplayVerdict
from tilewright.store.tensors import Tensor

_SHOWN_MISMATCHES = 3
_ENGINE_ADVICE = (
    "The blocks concerned were discarded, and the same command computes them again. "
    "If it recurs, suspect the machine's memory or processor."
)


@dataclass(frozen=True)
class ReplayOutcome:
    """The result of a check. If gemm's own product is wrong, the fields after `verdict` are None."""

    subject: Subject
    verdict: ReplayVerdict
    overflow: Overflow | None = None
    diagnosis: dict[str, Any] | None = None
    difference: Tensor | None = None

    @property
    def verified(self) -> bool:
        """Whether every element was checked, and only once, and none is wrong."""
        is_complete = self.verdict.checked == (Rectangle.whole(self.subject.shape),)
        is_wrong = self.verdict.errors.total or self.subject.has_transposed_shape or self.subject.undefined
        return is_complete and not is_wrong

    @property
    def blames_claim(self) -> bool:
        """Whether the mismatch is in the user's claimed product, and not in what gemm computed."""
        are_own_sums_wrong = bool(self.subject.requantized and self.verdict.sums.total)
        return not self.verified and self.subject.claim_name is not None and not are_own_sums_wrong

    @property
    def wrong_rectangles(self) -> tuple[Rectangle, ...]:
        return self.verdict.errors.rectangles

    def document(self) -> dict[str, Any]:
        subject, errors = self.subject, self.verdict.errors
        return {
            "format": "tilewright.replay/1",
            "verified": self.verified,
            "method": subject.method,
            "error_bound": ERROR_BOUND if subject.method == "probabilistic" else 0,
            "output_root": subject.sums.root,
            **({"requantized_root": subject.requantized.root} if subject.requantized else {}),
            **(
                self.overflow.fields(subject.expression.system) if self.overflow else {"overflow": "possible"}
            ),
            **({"saturated": self.verdict.saturated} if subject.requantized and self.verified else {}),
            "elements_checked": sum(part.size for part in self.verdict.checked),
            "mismatch_count": errors.total,
            "first_mismatches": self._first_mismatches(),
            **({"diagnosis": self.diagnosis} if self.diagnosis else {}),
        }

    def rejection(self) -> VerificationError:
        claim_name = self.subject.claim_name if self.blames_claim else None
        return rejection(self.document(), claim_name, self._finding())

    def _first_mismatches(self) -> list[dict[str, Any]]:
        """An undefined word has no value."""
        subject, listed = self.subject, [mismatch._asdict() for mismatch in self.verdict.errors.first]
        flags = stored(subject.undefined, subject.shape) if subject.undefined and self.blames_claim else None
        for each in listed:
            row, column = each["row"], each["column"]
            if flags and flags.read(Rectangle(row, row + 1, column, column + 1)).any():
                each["found"] = None
        return listed

    def _finding(self) -> str:
        stacking, total = self.subject.expression.stacking, self.verdict.errors.total
        rows, columns = stacking.rows, stacking.columns
        if self.subject.has_transposed_shape and self.blames_claim:
            return f"it is {columns}×{rows}, and the product is {rows}×{columns}"
        return worded_count(total, stacking.count * rows * columns)


def worded_count(wrong: int, size: int) -> str:
    return f"{wrong:,} of {plural(size, 'element')} {'is' if wrong == 1 else 'are'} wrong"


def rejection(document: dict[str, Any], claim_name: str | None, finding: str) -> VerificationError:
    """From replay.json. Without a claim to blame, gemm is wrong."""
    if claim_name:
        heading = f"{claim_name} is not the product"
        explanation = document.get("diagnosis", {}).get("lines", [])
    else:
        checker = "The probabilistic check" if document["method"] == "probabilistic" else "Replay"
        heading, explanation = f"{checker} disagrees with gemm", [_ENGINE_ADVICE]
    lines = [f"{heading}: {finding}.", *explanation]
    if examples := "; ".join(
        f"row {each['row']}, column {each['column']}: expected {shown_number(each['expected'])}, "
        f"found {'undefined bits' if each['found'] is None else shown_number(each['found'])}"
        for each in document["first_mismatches"][:_SHOWN_MISMATCHES]
    ):
        lines.append(f"The first, counted from 0: {examples}.")
    return VerificationError("\n".join(lines), **document)
