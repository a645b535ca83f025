# Recompute one share of a product's elements.
rule replay_shard:
    input:
        earlier_receipt("replay"),
    output:
        temp("results/{job}/logs/replay.{shard}.done"),
    log:
        "results/{job}/logs/replay.{shard}.log",
    threads: product_threads
    resources:
        mem_mb=budget_mb,
        runtime=growing_minutes,
    params:
        key=stage_key("replay"),
        step=step("replay"),
    shell:
        "{params.step} --threads {threads} --shard {wildcards.shard}"


# Recompute every element that no shard has, and only then publish the product.
rule replay:
    input:
        earlier_receipt("replay"),
        shards_of("replay"),
        rerun_unless_current("replay"),
    output:
        "results/{job}/replay.receipt.json",
    log:
        "results/{job}/logs/replay.log",
    threads: product_threads
    resources:
        mem_mb=budget_mb,
        runtime=growing_minutes,
    params:
        key=stage_key("replay"),
        step=step("replay"),
    shell:
        "{params.step} --threads {threads}"
