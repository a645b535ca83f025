"""From a config to artifacts: what must run, and running it. It knows no kind of job, and asks each."""
