# Turn a verified product into a blocked spatial program.
rule lower:
    input:
        earlier_receipt("lower"),
        rerun_unless_current("lower"),
    output:
        "results/{job}/lower.receipt.json",
    log:
        "results/{job}/logs/lower.log",
    localrule: True
    threads: 1
    resources:
        mem_mb=2048,
        runtime=growing_minutes,
    params:
        key=stage_key("lower"),
        step=step("lower"),
    shell:
        "{params.step}"
