"""The memory that one lane of the kernel packs operands into. Plans read this without loading LLVM."""

from tilewright.files import MIB

LEAST_WORKSPACE_BYTES = MIB
USEFUL_WORKSPACE_BYTES = 9 * MIB // 2  # More is no faster.
