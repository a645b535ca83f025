"""Running programs on tapes."""
