"""Program and `mlp` jobs, and the stages on the spatial computer that they share with products."""
