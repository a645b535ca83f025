# The run's jobs, and the hooks that lock the folder, show progress and print the closing table.
from tilewright.kinds.table import KINDS
from tilewright.pipeline.adapter.internals import Snakemake
from tilewright.pipeline.adapter.run import Run
from tilewright.pipeline.adapter.wiring import Wiring

this_run = Run(Snakemake(workflow, rules), config, KINDS)
wiring = Wiring(this_run, local)


wildcard_constraints:
    job="(?!logs/)[^/]+",
    shard=r"\d+",
    batch=r"\d+",


onstart:
    this_run.start()


onsuccess:
    this_run.finish(failed=False)


onerror:
    this_run.finish(failed=True)
