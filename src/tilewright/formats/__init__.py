"""Bytes to values and back: compression, text, numerals and units, tables, matrix files."""
