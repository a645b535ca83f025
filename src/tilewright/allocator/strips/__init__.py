"""Rewriting a TFLite Micro model so that the operators around its peak run in strips."""
