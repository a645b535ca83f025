"""Joining buffers that fill a rectangle of time and memory into one block, which leaves less to search."""
