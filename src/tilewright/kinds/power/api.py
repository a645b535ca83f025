"""`tilewright.power`: the command of that name, for a path or an array."""

from collections.abc import Sequence
from typing import Any

from tilewright.kinds.power.settings import PowerJob
from tilewright.kinds.product.api import FilePath, compute
from tilewright.kinds.product.direct import CheckedProduct


def power(
    matrix: Any,
    power: int | str,
    output: FilePath | None = None,
    *,
    arithmetic: str | None = None,
    modulus: int | str | None = None,
    check: str = "replay",
    sparse: bool = False,
    export: str | Sequence[str] = (),
    words_per_line: int = 1,
    memory: int | str = "512MiB",
    threads: int | None = None,
) -> CheckedProduct:
    """Raise a square matrix to a power from 0 to 2^64, within `memory`, and check every product.

    The input, `output` and the keywords are as for `multiply`. The result has the fields of power.json, and
    without an `output` the array `product`.
    """
    config = {"matrix": matrix, "power": power, "arithmetic": arithmetic, "modulus": modulus, "check": check}
    config |= {"words_per_line": words_per_line, "memory": memory, "result": "sparse" if sparse else None}
    return compute(config, output, export, threads, PowerJob)
