"""Where things are in the bundled workflow and in a results folder."""

from pathlib import Path

from tilewright.pipeline.kind import Kinds

CONFIG_FILE = Path("config/config.yaml")
RESULTS = Path("results")
STORE = "store"
# In a bucket: what the submitting host has sent to its workers, and the digests of large objects.
SENT, REMEMBERED = f"{STORE}/sent", f"{STORE}/digests"
LOGS = "logs"
FIRST_STAGE = "manifest"
REPORT_STAGE = "report"
REPORT_FILES = ("summary.json", "summary.csv", "report.html")
RESERVED_NAMES = {STORE, LOGS, "readme.md", "report.receipt.json", *REPORT_FILES}
RECEIPT_SUFFIX = ".receipt.json"


def receipt_name(stage: str) -> str:
    return stage + RECEIPT_SUFFIX


def step_name(stage: str, shard: int | None = None, later: str = "") -> str:
    """The stem of a step's files in logs/. `later` names any pass but the main one."""
    return stage + (f"-{later}" if later else "") + ("" if shard is None else f".{shard}")


def artifact_names(kinds: Kinds) -> set[str]:
    return {name for kind in kinds for stage in kind.chain for name in stage.artifacts}


def subfolder_names(kinds: Kinds) -> set[str]:
    return {name for kind in kinds for stage in kind.chain for name in stage.subfolders}


def bundle_root() -> Path:
    """The folder with the Snakefile: inside an installed package, or else the checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "_bundle" if (package / "_bundle").is_dir() else package.parents[1]


def snakefile() -> str:
    """The path of Tilewright's Snakefile, for a workflow that imports it as a module."""
    return str(bundle_root() / "Snakefile")
