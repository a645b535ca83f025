# Hash a job's inputs, and put its matrices in the chunk store.
rule manifest:
    input:
        wiring.inputs("manifest"),
    output:
        "results/{job}/manifest.receipt.json",
    log:
        "results/{job}/logs/manifest.log",
    localrule: True
    threads: wiring.threads("manifest")
    resources:
        mem_mb=wiring.megabytes("manifest"),
        runtime=wiring.minutes("manifest"),
    params:
        step=wiring.command("manifest"),
    shell:
        "{params.step} --threads {threads}"
