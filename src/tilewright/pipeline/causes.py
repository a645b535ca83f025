"""Why a stage is not current, in words."""

from dataclasses import dataclass
from typing import Any, Literal

from tilewright.pipeline.graph import Survey
from tilewright.pipeline.jobs import Job
from tilewright.pipeline.layout import FIRST_STAGE, LOGS, receipt_name
from tilewright.pipeline.outcome import read_metrics
from tilewright.pipeline.receipts import Receipt, load_receipt, whole


@dataclass(frozen=True)
class Cause:
    """`change` is what Snakemake's `--list-changes` would call it."""

    text: str
    change: Literal["input", "params", "code"] | None = None


def cause_of(survey: Survey, name: str) -> Cause:
    """That of the first outdated stage of an unfinished job, which outdates the later ones too."""
    job, folder = survey.graph.jobs[name], survey.workspace.results / name
    stage = list(job.stages)[len(survey.receipts(name))]
    if (receipt := load_receipt(folder, stage)) is None:
        if (path := folder / receipt_name(stage)).exists():
            return Cause(f"{path} is damaged")
        return Cause(f"{stage} has not run to its end")
    for edge in job.edges.values():
        if edge.stage not in survey.receipts(edge.job):
            return Cause(f"it reads job {edge.job}, which is not current", "input")
    if unread := survey.left_to_shards(name):
        return Cause(f"{unread[0]} may have changed, and is too large to hash on this host", "input")
    if (inputs := survey.inputs(name)) is None:
        missing = next((path for path in job.paths.values() if not path.exists()), "an input")
        return Cause(f"{missing} cannot be read", "input")
    if receipt.key == survey.keys(name)[stage]:
        paths = [folder / file for file in whole(receipt.changed_files(folder, survey.workspace.digests))]
        return Cause(", ".join(f"{path} {'changed' if path.exists() else 'is missing'}" for path in paths))
    # An input that is new, or gone, is a change of settings.
    changed = [key for key, digest in inputs.digests.items() if receipt.inputs.get(key, digest) != digest]
    if changed:
        files = dict.fromkeys(str(inputs.path(job, survey.workspace.results, key)) for key in changed)
        return Cause(f"the content of {' and '.join(files)} changed", "input")
    return _change_of_recipe(job, receipt, read_metrics(folder / LOGS / f"{stage}.metrics.json") or {})


def _change_of_recipe(job: Job[Any], receipt: Receipt, metrics: dict[str, Any]) -> Cause:
    """A key does not tell settings from code. The stage's metrics do, as long as they are kept."""
    stage, then, now = receipt.stage, metrics.get("settings"), job.setting_digests(receipt.stage)
    if not isinstance(then, dict) or metrics.get("key") != receipt.key:
        return Cause(f"the settings or the code of {stage} changed", "params")
    differing = sorted(key for key in then.keys() | now.keys() if then.get(key) != now.get(key))
    # The first stage's key also covers its inputs' suffixes, and which of them other jobs make.
    inputs = {key.partition(".")[0] for key in (*receipt.inputs, *job.paths, *job.edges)}
    if "" in differing or (stage == FIRST_STAGE and inputs.intersection(differing)):
        named = " and ".join(f"`{key}`" for key in differing if key)
        return Cause(f"{named or f'the settings of {stage}'} changed", "params")
    return Cause(f"the code of {stage} changed", "code")
