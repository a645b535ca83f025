# Price a program in energy and cycles.
rule score:
    input:
        awaited_and_forced("score"),
    output:
        "results/{job}/score.receipt.json",
    log:
        "results/{job}/logs/score.log",
    localrule: True
    threads: threads_for("score")
    resources:
        mem_mb=megabytes_for("score"),
        runtime=minutes_for("score"),
    params:
        step=step("score"),
    shell:
        "{params.step} --threads {threads}"
