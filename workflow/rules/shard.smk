# Do one share of a pass that needs all the shares of the pass before it.
rule later_shard:
    input:
        wiring.shard_inputs(),
    output:
        temp("results/{job}/logs/{stage}-{later}.{shard}.done"),
    log:
        "results/{job}/logs/{stage}-{later}.{shard}.log",
    wildcard_constraints:
        stage="[a-z_]+",
        later="[a-z]+",
    threads: wiring.threads()
    resources:
        mem_mb=wiring.megabytes(),
        runtime=wiring.minutes(),
    params:
        step=wiring.command(),
    shell:
        "{params.step} --threads {threads} --shard {wildcards.shard} --later {wildcards.later}"
