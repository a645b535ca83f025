"""A job's inputs as they are on disk at one moment."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright.errors import TilewrightError
from tilewright.pipeline.digests import digest_value
from tilewright.pipeline.jobs import Edge, Job
from tilewright.pipeline.layout import receipt_name
from tilewright.pipeline.receipts import Receipt, load_receipt, whole
from tilewright.pipeline.workspace import Workspace
from tilewright.urls.url import Url


@dataclass(frozen=True)
class Inputs:
    """By config key: each input's digest, and for another job's result its `<job>/<file>`."""

    digests: dict[str, str]
    upstream: dict[str, str]

    def path(self, job: Job[Any], results: Path, key: str) -> Path:
        return results / self.upstream[key] if key in self.upstream else job.paths[key]


def hash_inputs(job: Job[Any], workspace: Workspace) -> Inputs:
    upstream = {key: _vouched_file(edge, workspace) for key, edge in sorted(job.edges.items())}
    paths = job.paths | {key: workspace.results / name for key, name in upstream.items()}
    return Inputs({key: hash_input(job, key, paths[key], workspace) for key in sorted(paths)}, upstream)


def hash_input(job: Job[Any], key: str, path: Path, workspace: Workspace) -> str:
    def digest(file: Path) -> str:
        if isinstance(file, Url) and not file.is_relative_to(workspace.results):
            return workspace.digests.of_url(file)
        return workspace.digests.of_input(file)

    own = digest(path)
    others = {name: digest(file) for name, file in job.settings.companions(key, path).items()}
    return digest_value([own, others]) if others else own


def changed_meanwhile(path: Path) -> TilewrightError:
    return TilewrightError(f"{path}: changed while the run was under way. Run the same command again.")


def job_not_current(job: str) -> str:
    return (
        f"Job {job} is not current: one of its files changed while the run was under way, or Snakemake "
        "did not rerun it. Run the same command again, and if this stays, add --forceall."
    )


def not_written(folder: Path, file: str, receipt: Receipt) -> TilewrightError:
    why = receipt.skipped or f"It wrote {', '.join(whole(receipt.wrote))}; see its verdict."
    return TilewrightError(f"{folder / file}: job {folder.name} did not write this file. {why}")


def _vouched_file(edge: Edge, workspace: Workspace) -> str:
    folder = workspace.results / edge.job
    receipt = load_receipt(folder, edge.stage)
    if receipt is None:
        raise changed_meanwhile(folder / receipt_name(edge.stage))
    name = next((name for name in edge.files if receipt.files_in(name)), None)
    if name is None:
        raise not_written(folder, edge.files[0], receipt)
    for file, digest in receipt.files_in(name).items():
        if workspace.digests.of_artifact(folder / file) != digest:
            raise changed_meanwhile(folder / file)
    return f"{edge.job}/{name}"
