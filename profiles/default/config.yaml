# After a kill, the same command carries on. The workflow takes a lock of its own that dies with the run.
rerun-incomplete: true
nolock: true
# One bad job does not stop the others.
keep-going: true
# The default scheduler takes longer than most steps do.
scheduler: greedy
