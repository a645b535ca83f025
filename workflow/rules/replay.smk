# Recompute one share of a product's elements.
rule replay_shard:
    input:
        awaited("replay"),
    output:
        temp("results/{job}/logs/replay.{shard}.done"),
    log:
        "results/{job}/logs/replay.{shard}.log",
    threads: threads_for("replay")
    resources:
        mem_mb=megabytes_for("replay"),
        runtime=minutes_for("replay"),
    params:
        step=step("replay"),
    shell:
        "{params.step} --threads {threads} --shard {wildcards.shard}"


# Recompute every element that no shard has, and only then publish the product.
rule replay:
    input:
        awaited_and_forced("replay"),
        shards_of("replay"),
    output:
        "results/{job}/replay.receipt.json",
    log:
        "results/{job}/logs/replay.log",
    threads: threads_for("replay")
    resources:
        mem_mb=megabytes_for("replay"),
        runtime=minutes_for("replay"),
    params:
        step=step("replay"),
    shell:
        "{params.step} --threads {threads}"
