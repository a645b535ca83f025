# Let targets and other workflows name a job's results, and the receipts of a job that runs in a batch.
# The stage has written them, so there is nothing to do.
rule result:
    input:
        proof_of_result,
    output:
        "results/{job}/{file}",
    wildcard_constraints:
        file="|".join([r"[a-z_]+\.receipt\.json", *map(re.escape, sorted(artifact_names(KINDS)))]),
    localrule: True


ruleorder: result > manifest > gemm > replay > lower > score > allocate > execute > other_stage
