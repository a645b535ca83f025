"""Powers of a square matrix, as a chain of checked products in one job."""
