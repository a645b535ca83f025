"""Program jobs, and the `mlp` jobs that generate their program."""
