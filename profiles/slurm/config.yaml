# Needs the `slurm` extra. Add your site's account and partition under default-resources,
# with both pairs of quotes, as in `slurm_partition: "'all'"`. Snakemake evaluates a bare name as Python.
executor: slurm
jobs: 100
# A job killed at its time limit gets longer, and resumes from its checkpoints.
retries: 3
latency-wait: 60

# As in the default profile, which --workflow-profile replaces.
rerun-incomplete: true
nolock: true
keep-going: true
scheduler: greedy
