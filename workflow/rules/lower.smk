# Turn a verified product into a blocked spatial program.
rule lower:
    input:
        wiring.inputs("lower"),
    output:
        "results/{job}/lower.receipt.json",
    log:
        "results/{job}/logs/lower.log",
    localrule: True
    threads: wiring.threads("lower")
    resources:
        mem_mb=wiring.megabytes("lower"),
        runtime=wiring.minutes("lower"),
    params:
        step=wiring.command("lower"),
    shell:
        "{params.step} --threads {threads}"
