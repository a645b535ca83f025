"""Rewrites of a draft. Each keeps the operations that lead to every word sent, and their operands."""
