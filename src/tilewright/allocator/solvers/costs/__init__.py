"""Which buffers go to which memory, or are spilled, for the least cost."""
