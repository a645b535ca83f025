# Let targets and other workflows name a job's results, and the receipts of a job that runs in a batch.
# The stage has written them, so there is nothing to do.
rule result:
    input:
        wiring.result_inputs,
    output:
        "results/{job}/{file}",
    wildcard_constraints:
        file=wiring.result_pattern,
    localrule: True


ruleorder: result > manifest > gemm > replay > lower > score > allocate > execute > other_stage
