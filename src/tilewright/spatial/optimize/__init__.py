"""Cheaper programs that send the same bits."""
