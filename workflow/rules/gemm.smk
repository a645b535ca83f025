# Compute one share of a product's blocks, as checkpoints in the store.
rule gemm_shard:
    input:
        earlier_receipt("gemm"),
    output:
        temp("results/{job}/logs/gemm.{shard}.done"),
    log:
        "results/{job}/logs/gemm.{shard}.log",
    threads: product_threads
    resources:
        mem_mb=budget_mb,
        runtime=growing_minutes,
    params:
        key=stage_key("gemm"),
        step=step("gemm"),
    shell:
        "{params.step} --threads {threads} --shard {wildcards.shard}"


# Compute the blocks that have no checkpoint, and assemble the product.
rule gemm:
    input:
        earlier_receipt("gemm"),
        shards_of("gemm"),
        rerun_unless_current("gemm"),
    output:
        "results/{job}/gemm.receipt.json",
    log:
        "results/{job}/logs/gemm.log",
    threads: product_threads
    resources:
        mem_mb=budget_mb,
        runtime=growing_minutes,
    params:
        key=stage_key("gemm"),
        step=step("gemm"),
    shell:
        "{params.step} --threads {threads}"
