# Let targets and other workflows name a job's results. The stage has written them, so there is nothing to do.
rule result:
    input:
        proof_of_result,
    output:
        "results/{owner}/{file}",
    wildcard_constraints:
        owner="[^/]+",
        file=any_of(artifact_names(KINDS)),
    localrule: True


# The same for the receipts of a job that runs in a batch.
rule batched_receipt:
    input:
        proof_of_result,
    output:
        "results/{owner}/{file}",
    wildcard_constraints:
        owner=job_pattern(batched=True),
        file=r"\w+\.receipt\.json",
    localrule: True
