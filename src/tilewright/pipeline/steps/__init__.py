"""One module for each step. Each has `run(step)`, which writes the stage's artifacts."""
