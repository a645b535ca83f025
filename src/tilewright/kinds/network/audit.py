"""What an audit checks of a network beyond its receipts."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tilewright.kinds.network.sentences import layer_folder
from tilewright.kinds.network.settings import DOCUMENT, LAYERS
from tilewright.pipeline.digests import Digests


def check_network(folder: Path, documents: dict[str, Any]) -> Iterator[str]:
    """The published arrays must be the very ones that were computed and replayed."""
    for layer in documents.get(DOCUMENT, {}).get("layers", ()):
        for stem, array in layer["arrays"].items():
            path = folder / LAYERS / layer_folder(layer["index"]) / f"{stem}.npy"
            if Digests().of_artifact(path) != array["digest"]:
                yield f"{path}: does not hold the values that {DOCUMENT} describes."
