# Recompute one share of a product's elements.
rule replay_shard:
    input:
        wiring.shard_inputs("replay"),
    output:
        temp("results/{job}/logs/replay.{shard}.done"),
    log:
        "results/{job}/logs/replay.{shard}.log",
    threads: wiring.threads("replay")
    resources:
        mem_mb=wiring.megabytes("replay"),
        runtime=wiring.minutes("replay"),
    params:
        step=wiring.command("replay"),
    shell:
        "{params.step} --threads {threads} --shard {wildcards.shard}"


# Recompute every element that no shard has, and only then publish the product.
rule replay:
    input:
        wiring.inputs("replay"),
    output:
        "results/{job}/replay.receipt.json",
    log:
        "results/{job}/logs/replay.log",
    threads: wiring.threads("replay")
    resources:
        mem_mb=wiring.megabytes("replay"),
        runtime=wiring.minutes("replay"),
    params:
        step=wiring.command("replay"),
    shell:
        "{params.step} --threads {threads}"
