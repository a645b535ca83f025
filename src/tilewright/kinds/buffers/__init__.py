"""Buffers jobs."""
