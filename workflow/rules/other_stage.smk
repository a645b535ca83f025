# Run a stage that has no rule of its own, so that a new kind of job needs none.
rule other_stage:
    input:
        wiring.inputs(),
    output:
        "results/{job}/{stage}.receipt.json",
    log:
        "results/{job}/logs/{stage}.log",
    wildcard_constraints:
        stage=r"(?!(?:manifest|gemm|replay|lower|score|allocate|execute)\.)[a-z_]+",
    threads: wiring.threads()
    resources:
        mem_mb=wiring.megabytes(),
        runtime=wiring.minutes(),
    params:
        step=wiring.command(),
    shell:
        "{params.step} --threads {threads}"
