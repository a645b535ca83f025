# Put one share of a large product's inputs in the store.
rule manifest_shard:
    input:
        wiring.shard_inputs("manifest"),
    output:
        temp("results/{job}/logs/manifest.{shard}.done"),
    log:
        "results/{job}/logs/manifest.{shard}.log",
    threads: wiring.threads("manifest")
    resources:
        mem_mb=wiring.megabytes("manifest"),
        runtime=wiring.minutes("manifest"),
    params:
        step=wiring.command("manifest"),
    shell:
        "{params.step} --threads {threads} --shard {wildcards.shard}"


# Hash a job's inputs, and store whatever part of its matrices no shard has.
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
