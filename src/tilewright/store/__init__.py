"""Matrices in content-addressed chunks, and the manifests that list them."""
