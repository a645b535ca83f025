"""The check that two programs send the same bits. It sees only the two programs, and imports no pass."""
