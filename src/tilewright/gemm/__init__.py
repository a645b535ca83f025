"""Exact int32 matrix products: in memory, and from the store in checkpointed blocks under a budget."""
