from snakemake.utils import min_version

min_version("9.27")


report: "workflow/report/workflow.rst"


include: "workflow/rules/common.smk"
include: "workflow/rules/manifest.smk"
include: "workflow/rules/gemm.smk"
include: "workflow/rules/replay.smk"
include: "workflow/rules/lower.smk"
include: "workflow/rules/score.smk"
include: "workflow/rules/allocate.smk"
include: "workflow/rules/execute.smk"
include: "workflow/rules/other_stage.smk"
include: "workflow/rules/shard.smk"
include: "workflow/rules/batch.smk"
include: "workflow/rules/result.smk"
include: "workflow/rules/report.smk"


rule all:
    default_target: not this_run.snakemake.host_has_a_target
    input:
        "results/report.receipt.json",


this_run.end_of_rules()
