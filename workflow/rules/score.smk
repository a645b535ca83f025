# Price a program in energy and cycles.
rule score:
    input:
        earlier_receipt("score"),
        rerun_unless_current("score"),
    output:
        "results/{job}/score.receipt.json",
    log:
        "results/{job}/logs/score.log",
    localrule: True
    threads: 1
    resources:
        mem_mb=2048,
        runtime=growing_minutes,
    params:
        key=stage_key("score"),
        step=step("score"),
    shell:
        "{params.step}"
