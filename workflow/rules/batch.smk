# Run every outdated stage of many small jobs in a few processes.
rule batch:
    input:
        wiring.batch_inputs,
    output:
        "results/logs/batch.{batch}.done",
    log:
        "results/logs/batch.{batch}.log",
    threads: wiring.any_threads
    resources:
        mem_mb=lambda wildcards, threads: 1536 + 512 * threads,
        runtime=lambda wildcards, attempt: 60 * attempt,
    params:
        step=wiring.batch_command,
    shell:
        "{params.step} --threads {threads} --batch {wildcards.batch}"
