# Turn a verified product into a blocked spatial program.
rule lower:
    input:
        awaited_and_forced("lower"),
    output:
        "results/{job}/lower.receipt.json",
    log:
        "results/{job}/logs/lower.log",
    localrule: True
    threads: threads_for("lower")
    resources:
        mem_mb=megabytes_for("lower"),
        runtime=minutes_for("lower"),
    params:
        step=step("lower"),
    shell:
        "{params.step} --threads {threads}"
