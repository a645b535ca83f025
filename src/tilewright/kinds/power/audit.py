"""What an audit checks of a power beyond its receipts."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tilewright.kinds.product.audit import check_product


def check_power(folder: Path, documents: dict[str, Any]) -> Iterator[str]:
    """power.json names the checked values as a product's replay.json does."""
    if "power.json" in documents:
        yield from check_product(folder, documents | {"replay.json": documents["power.json"]})
