# Compute one share of a product's blocks, as checkpoints in the store.
rule gemm_shard:
    input:
        wiring.shard_inputs("gemm"),
    output:
        temp("results/{job}/logs/gemm.{shard}.done"),
    log:
        "results/{job}/logs/gemm.{shard}.log",
    threads: wiring.threads("gemm")
    resources:
        mem_mb=wiring.megabytes("gemm"),
        runtime=wiring.minutes("gemm"),
    params:
        step=wiring.command("gemm"),
    shell:
        "{params.step} --threads {threads} --shard {wildcards.shard}"


# Compute the blocks that have no checkpoint, and assemble the product.
rule gemm:
    input:
        wiring.inputs("gemm"),
    output:
        "results/{job}/gemm.receipt.json",
    log:
        "results/{job}/logs/gemm.log",
    threads: wiring.threads("gemm")
    resources:
        mem_mb=wiring.megabytes("gemm"),
        runtime=wiring.minutes("gemm"),
    params:
        step=wiring.command("gemm"),
    shell:
        "{params.step} --threads {threads}"
