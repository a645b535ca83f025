"""The IR of spatial programs, its validity and its files."""
