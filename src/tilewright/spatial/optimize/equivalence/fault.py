"""What a failed check says."""

from tilewright.errors import VerificationError
from tilewright.spatial.program.model import SerialProgram


def fault(original: SerialProgram, how: str) -> VerificationError:
    return VerificationError(
        f"{original.name}: the optimized program {how}. This is a fault in Tilewright; please report it."
    )
