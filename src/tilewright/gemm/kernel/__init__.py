"""The in-memory product: generated vector code, and the choice of which to run."""
