# Give each buffer, or each region of a program, an address.
rule allocate:
    input:
        wiring.inputs("allocate"),
    output:
        "results/{job}/allocate.receipt.json",
    log:
        "results/{job}/logs/allocate.log",
    threads: wiring.threads("allocate")
    resources:
        mem_mb=wiring.megabytes("allocate"),
        runtime=wiring.minutes("allocate"),
    params:
        step=wiring.command("allocate"),
    shell:
        "{params.step} --threads {threads}"
