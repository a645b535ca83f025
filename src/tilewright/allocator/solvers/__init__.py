"""The searches for a placement."""
