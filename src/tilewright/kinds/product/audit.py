"""What an audit checks of a product beyond its receipts."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.source import matrix_shape
from tilewright.formats.npy import npy_pieces, read_npy_header
from tilewright.formats.units import MIB
from tilewright.store.manifest import Manifest, chunk_digest


def check_product(folder: Path, documents: dict[str, Any]) -> Iterator[str]:
    """The published values must be the very ones that replay verified."""
    if not {"manifest.json", "replay.json"} <= documents.keys():
        return
    manifest, verified = documents["manifest.json"], documents["replay.json"]["output_root"]
    made = documents.get("gemm.json", {}).get("output_root") or manifest["inputs"].get("claimed", {}).get(
        "digest"
    )
    if made not in (None, verified):
        yield f"{folder / 'replay.json'}: verifies another product than the job's."
    path = folder / "product.npy"
    if path.is_file() and _root_of(path, manifest.get("image", {}).get("io_bytes", MIB)) != verified:
        yield f"{path}: does not hold the values that replay verified."


def _root_of(path: Path, chunk_bytes: int) -> str | None:
    """The manifest root of a `.npy` file, if it is laid out as replay writes it."""
    with suppress(TilewrightError), path.open("rb") as file:
        shape = matrix_shape(read_npy_header(file, str(path))[0], str(path))
        header = b"".join(npy_pieces(shape, "<i4", []))
        file.seek(0)
        if file.read(len(header)) == header and path.stat().st_size == len(header) + 4 * shape[0] * shape[1]:
            chunks = iter(partial(file.read, chunk_bytes), b"")
            return Manifest(shape, chunk_bytes, tuple(map(chunk_digest, chunks))).root
    return None
