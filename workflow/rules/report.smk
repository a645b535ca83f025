# Show all jobs at a glance.
rule report:
    input:
        wiring.report_inputs,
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
        runtime=lambda wildcards, attempt: 60 * attempt,
    params:
        step=wiring.report_command,
    shell:
        "{params.step}"
