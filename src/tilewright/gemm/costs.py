"""The cost model of plans. These are fixed estimates in picoseconds for int32, never measurements.

A plan must be the same on every host and in every version, since its blocks name the checkpoints.
"""

MULTIPLY_ADD = 22
BYTE_READ = 500
ELEMENT_PACKED = 700
ELEMENT_UPDATED = 700
ELEMENT_CHECKPOINTED = 12_000
PANEL = 60_000_000
FRAME = 40_000_000
BLOCK = 3_000_000_000
LONGEST_BLOCK = 4_000_000_000_000  # The most work that a kill may lose.
# A tiled job of hours has longer blocks, which read less, but at least so many and none longer than this.
LEAST_LONG_BLOCKS = 128
LONGEST_BLOCK_OF_ALL = 600 * LONGEST_BLOCK
