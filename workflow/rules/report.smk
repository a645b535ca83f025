# Show all jobs at a glance.
rule report:
    input:
        last_receipts,
        rerun_unless_current("report"),
    output:
        "results/report.receipt.json",
        "results/summary.json",
        report("results/summary.csv", caption="../report/summary.rst", category="Results"),
        report("results/report.html", caption="../report/page.rst", category="Results"),
    log:
        "results/logs/report.log",
    localrule: True
    threads: 1
    resources:
        mem_mb=2048,
        runtime=growing_minutes,
    params:
        key=stage_key("report"),
        step=step("report"),
    shell:
        "{params.step}"
