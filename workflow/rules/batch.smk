# Run every outdated stage of many small jobs in a few processes.
rule batch:
    input:
        batch_inputs,
    output:
        touch("results/logs/batch.{batch}.done"),
    log:
        "results/logs/batch.{batch}.log",
    threads: any_threads
    resources:
        mem_mb=batch_megabytes,
        runtime=growing_minutes,
    params:
        step=batch_step,
    shell:
        "{params.step} --threads {threads} --log {log:q}"
