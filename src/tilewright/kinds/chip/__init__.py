"""The stages on the spatial computer, which product, program and `mlp` jobs share."""
