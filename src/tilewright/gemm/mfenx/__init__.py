"""MFENX Local v2's machine images and resource certificates."""
