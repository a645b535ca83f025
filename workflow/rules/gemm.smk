# Compute one share of a product's blocks, as checkpoints in the store.
rule gemm_shard:
    input:
        awaited("gemm"),
    output:
        temp("results/{job}/logs/gemm.{shard}.done"),
    log:
        "results/{job}/logs/gemm.{shard}.log",
    threads: threads_for("gemm")
    resources:
        mem_mb=megabytes_for("gemm"),
        runtime=minutes_for("gemm"),
    params:
        step=step("gemm"),
    shell:
        "{params.step} --threads {threads} --shard {wildcards.shard}"


# Compute the blocks that have no checkpoint, and assemble the product.
rule gemm:
    input:
        awaited_and_forced("gemm"),
        shards_of("gemm"),
    output:
        "results/{job}/gemm.receipt.json",
    log:
        "results/{job}/logs/gemm.log",
    threads: threads_for("gemm")
    resources:
        mem_mb=megabytes_for("gemm"),
        runtime=minutes_for("gemm"),
    params:
        step=step("gemm"),
    shell:
        "{params.step} --threads {threads}"
