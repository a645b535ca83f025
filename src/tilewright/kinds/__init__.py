"""One home for each kind of job: its settings, inputs, steps, verdict and report section."""
