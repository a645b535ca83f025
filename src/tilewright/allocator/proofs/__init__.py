"""The checker, lower bounds, and explanations of why buffers do not fit."""
