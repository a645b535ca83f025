"""The files that hold buffers, and writing addresses back into them."""
