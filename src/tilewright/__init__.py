"""Exact integer matrix products, spatial energy scores and tile memory allocation.

The names in `__all__` are the whole public Python interface. Submodules are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tilewright.errors import TilewrightError

if TYPE_CHECKING:
    from tilewright.gemm.matmul import matmul
    from tilewright.kinds.buffers.api import allocate
    from tilewright.kinds.network.api import network
    from tilewright.kinds.power.api import power
    from tilewright.kinds.product.api import multiply, plan, verify
    from tilewright.pipeline.layout import snakefile
    from tilewright.spatial.api import score
    from tilewright.spatial.optimize.optimizer import optimize
    from tilewright.spatial.run.api import execute

__all__ = [
    "TilewrightError",
    "allocate",
    "execute",
    "matmul",
    "multiply",
    "network",
    "optimize",
    "plan",
    "power",
    "score",
    "snakefile",
    "verify",
]

# Every rule is a fresh process, so none should pay for the imports of another.
_HOMES = {
    "allocate": "kinds.buffers.api",
    "execute": "spatial.run.api",
    "matmul": "gemm.matmul",
    "multiply": "kinds.product.api",
    "plan": "kinds.product.api",
    "verify": "kinds.product.api",
    "power": "kinds.power.api",
    "network": "kinds.network.api",
    "optimize": "spatial.optimize.optimizer",
    "score": "spatial.api",
    "snakefile": "pipeline.layout",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
