"""Matrices of int32: reading them from files, and keeping them in a content-addressed store."""
