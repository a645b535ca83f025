"""The solvers that run as machine code. Importing any of them loads numba."""
