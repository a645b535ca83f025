"""Checks a product by computing every element again. It shares no arithmetic or addressing with gemm."""
