# Run a stage that has no rule of its own, so that a new kind of job needs none.
rule other_stage:
    input:
        awaited_and_forced(),
    output:
        "results/{job}/{stage}.receipt.json",
    log:
        "results/{job}/logs/{stage}.log",
    wildcard_constraints:
        stage=r"(?!(?:manifest|gemm|replay|lower|score|allocate|execute)\.)[a-z_]+",
    threads: threads_for()
    resources:
        mem_mb=megabytes_for(),
        runtime=minutes_for(),
    params:
        step=step(),
    shell:
        "{params.step} --threads {threads}"
