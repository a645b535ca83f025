"""Neural network models as allocation problems, and their plans written back."""
