# Price a program in energy and cycles.
rule score:
    input:
        wiring.inputs("score"),
    output:
        "results/{job}/score.receipt.json",
    log:
        "results/{job}/logs/score.log",
    localrule: True
    threads: wiring.threads("score")
    resources:
        mem_mb=wiring.megabytes("score"),
        runtime=wiring.minutes("score"),
    params:
        step=wiring.command("score"),
    shell:
        "{params.step} --threads {threads}"
