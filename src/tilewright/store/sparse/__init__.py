"""Sparse matrices in the store, and reading them for a product."""
