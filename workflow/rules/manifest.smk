# Hash a job's inputs, and put its matrices in the chunk store.
rule manifest:
    input:
        awaited_and_forced("manifest"),
    output:
        "results/{job}/manifest.receipt.json",
    log:
        "results/{job}/logs/manifest.log",
    localrule: True
    threads: threads_for("manifest")
    resources:
        mem_mb=megabytes_for("manifest"),
        runtime=minutes_for("manifest"),
    params:
        step=step("manifest"),
    shell:
        "{params.step} --threads {threads}"
