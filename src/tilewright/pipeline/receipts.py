"""Receipts: a stage's last write, and the only evidence that its artifacts are current."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from blake3 import blake3

from tilewright.pipeline.digests import Digests, digest_value
from tilewright.pipeline.layout import receipt_name
from tilewright.urls.url import overlapped

FORMAT = "tilewright.receipt/1"


def json_bytes(document: Any) -> bytes:
    return json.dumps(document, indent=2, allow_nan=False).encode() + b"\n"


@dataclass(frozen=True)
class Receipt:
    stage: str
    key: str
    inputs: dict[str, str]
    read: dict[str, str]
    wrote: dict[str, str]
    skipped: str | None
    upstream: dict[str, str] = field(default_factory=dict)

    def document(self) -> dict[str, Any]:
        members = {"format": FORMAT, **{part.name: getattr(self, part.name) for part in fields(self)}}
        if not self.upstream:
            del members["upstream"]
        return members | {"seal": digest_value(members)}

    @cached_property
    def data(self) -> bytes:
        """The content of its file."""
        return json_bytes(self.document())

    def digest(self) -> str:
        return blake3(self.data).hexdigest()

    def files_in(self, name: str) -> dict[str, str]:
        """The digests of the file of this name, or of the files in the subfolder, that the stage wrote."""
        if name in self.wrote:
            return {name: self.wrote[name]}
        return {file: digest for file, digest in self.wrote.items() if file.startswith(f"{name}/")}

    def changed_files(self, folder: Path, digests: Digests) -> list[str]:
        recorded = self.read | self.wrote
        found = overlapped(digests.of_artifact, [folder / name for name in recorded])
        return [name for name, digest in zip(recorded, found, strict=True) if digest != recorded[name]]


def files_of(receipts: dict[str, Receipt]) -> set[str]:
    """These stages' receipts and artifacts."""
    return {name for stage, receipt in receipts.items() for name in (receipt_name(stage), *receipt.wrote)}


def whole(names: Iterable[str]) -> list[str]:
    """With a subfolder in place of its files, of which there may be thousands."""
    return list(dict.fromkeys(name.partition("/")[0] for name in names))


def load_receipt(folder: Path, stage: str) -> Receipt | None:
    """None if the receipt is missing or any byte of it has changed."""
    try:
        data = (folder / receipt_name(stage)).read_bytes()
        members = json.loads(data)
        receipt = Receipt(**{key: value for key, value in members.items() if key not in ("format", "seal")})
        return receipt if receipt.stage == stage and receipt.data == data else None
    except (OSError, ValueError, TypeError, AttributeError, RecursionError):
        return None


def current_receipts(folder: Path, keys: dict[str, str], digests: Digests) -> dict[str, Receipt]:
    """The receipts of the stages in `keys`, up to the first whose key or files are not as they should be."""
    receipts = {}
    for stage, key in keys.items():
        receipt = load_receipt(folder, stage)
        if receipt is None or receipt.key != key or receipt.changed_files(folder, digests):
            break
        receipts[stage] = receipt
    return receipts
