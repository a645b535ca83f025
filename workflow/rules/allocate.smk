# Give each buffer, or each region of a program, an address.
rule allocate:
    input:
        earlier_receipt("allocate"),
        rerun_unless_current("allocate"),
    output:
        "results/{job}/allocate.receipt.json",
    log:
        "results/{job}/logs/allocate.log",
    threads: 1
    resources:
        mem_mb=2048,
        runtime=solver_minutes,
    params:
        key=stage_key("allocate"),
        step=step("allocate"),
    shell:
        "{params.step}"
