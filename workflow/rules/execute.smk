# Run the placed program, and compare what it sends with what it should.
rule execute:
    input:
        earlier_receipt("execute"),
        rerun_unless_current("execute"),
    output:
        "results/{job}/execute.receipt.json",
    log:
        "results/{job}/logs/execute.log",
    threads: 1
    resources:
        mem_mb=3072,
        runtime=growing_minutes,
    params:
        key=stage_key("execute"),
        step=step("execute"),
    shell:
        "{params.step}"
