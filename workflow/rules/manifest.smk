# Hash a job's inputs, and put its matrices in the chunk store.
rule manifest:
    input:
        rerun_unless_current("manifest"),
    output:
        "results/{job}/manifest.receipt.json",
    log:
        "results/{job}/logs/manifest.log",
    localrule: True
    threads: 1
    resources:
        mem_mb=budget_mb,
        runtime=growing_minutes,
    params:
        key=stage_key("manifest"),
        step=step("manifest"),
    shell:
        "{params.step}"
