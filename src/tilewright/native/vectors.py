"""The vector units that kernels are generated for."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from tilewright.native.emit import Function, module_text
from tilewright.native.llvm import Target, load_cached


@dataclass(frozen=True)
class VectorUnit:
    name: str
    elements: int  # int32 values in a register
    registers: int
    register_class: str | None = None  # the inline assembly constraint of such a register
    pair_multiply: str | None = None  # the intrinsic that multiplies int16 elements and adds neighbours
    prefers_pairs: bool = True  # whether 16-bit operands are worth packing in pairs
    target: Target | None = None  # the host, unless a test forces another

    @property
    def lanes(self) -> int:
        return self.elements

    def load(self, function: Function) -> Callable[..., None]:
        """Compile a function, or fetch it from the cache. Addresses are passed as integers."""
        library = load_cached(module_text([function]), self.target)
        return library.function(function.name, None, *[ctypes.c_int64] * len(function.parameters))


AVX512 = VectorUnit("AVX-512", 16, 32, "v", "llvm.x86.avx512.pmaddw.d.512")
AVX2 = VectorUnit("AVX2", 8, 16, "x", "llvm.x86.avx2.pmadd.wd")
SSE2 = VectorUnit("SSE2", 4, 16, "x", "llvm.x86.sse2.pmadd.wd")
NEON = VectorUnit("NEON", 4, 32, "w", prefers_pairs=False)
PORTABLE = VectorUnit("portable", 4, 16, prefers_pairs=False)


def unit_of(target: Target) -> VectorUnit:
    """The widest unit that a processor has."""
    features = target.features.split(",")
    if target.triple.startswith("x86_64"):
        return AVX512 if "+avx512bw" in features else AVX2 if "+avx2" in features else SSE2
    return NEON if target.triple.startswith(("aarch64", "arm64")) else PORTABLE


@cache
def host_unit() -> VectorUnit:
    return unit_of(Target.host())
