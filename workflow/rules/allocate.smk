# Give each buffer, or each region of a program, an address.
rule allocate:
    input:
        awaited_and_forced("allocate"),
    output:
        "results/{job}/allocate.receipt.json",
    log:
        "results/{job}/logs/allocate.log",
    threads: threads_for("allocate")
    resources:
        mem_mb=megabytes_for("allocate"),
        runtime=minutes_for("allocate"),
    params:
        step=step("allocate"),
    shell:
        "{params.step} --threads {threads}"
