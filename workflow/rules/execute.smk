# Run the placed program, and compare what it sends with what it should.
rule execute:
    input:
        awaited_and_forced("execute"),
    output:
        "results/{job}/execute.receipt.json",
    log:
        "results/{job}/logs/execute.log",
    threads: threads_for("execute")
    resources:
        mem_mb=megabytes_for("execute"),
        runtime=minutes_for("execute"),
    params:
        step=step("execute"),
    shell:
        "{params.step} --threads {threads}"
