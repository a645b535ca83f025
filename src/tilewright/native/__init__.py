"""Compiling to machine code at run time, and caching the result."""
