"""Where things are: the bundled workflow, a results folder, and the state kept between runs."""

from pathlib import Path

CONFIG_FILE = Path("config/config.yaml")
STORE = "store"
LOGS = "logs"
# Tells `tilewright gc` what an interrupted product will resume from.
PLANNED_CHECKPOINTS = f"{LOGS}/gemm.checkpoints"
REPORT_FILES = ("summary.json", "summary.csv", "report.html")
RESERVED_NAMES = {STORE, LOGS, "readme.md", "report.receipt.json", *REPORT_FILES}

# Every file that a stage may write in a job's folder, with its schema where it has one.
ARTIFACTS = {
    "manifest.json": "manifest",
    "plan.json": "plan",
    "image.json": "image",
    "gemm.json": "gemm",
    "replay.json": "replay",
    "product.npy": None,
    "lowering.json": "lowering",
    "program.json.gz": "program",
    "score.json": "score",
    "profile.json": "profile",
    "allocation.json": "allocation",
    "placed.csv": None,
    "placed.json": "tile-dump",
    "placed.json.gz": "program",
    "placed-score.json": "score",
    "placed-profile.json": "profile",
    "execution.json": "execution",
    "output.npy": None,
}


def receipt_name(stage: str) -> str:
    return f"{stage}.receipt.json"


def bundle_root() -> Path:
    """The folder with the Snakefile: inside an installed package, or else the checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "_bundle" if (package / "_bundle").is_dir() else package.parents[1]
