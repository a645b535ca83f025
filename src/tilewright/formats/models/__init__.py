"""The files of neural network models."""
