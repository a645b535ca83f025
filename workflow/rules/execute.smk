# Run the placed program, and compare what it sends with what it should.
rule execute:
    input:
        wiring.inputs("execute"),
    output:
        "results/{job}/execute.receipt.json",
    log:
        "results/{job}/logs/execute.log",
    threads: wiring.threads("execute")
    resources:
        mem_mb=wiring.megabytes("execute"),
        runtime=wiring.minutes("execute"),
    params:
        step=wiring.command("execute"),
    shell:
        "{params.step} --threads {threads}"
