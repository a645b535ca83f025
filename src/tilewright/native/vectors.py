"""The vector units that kernels are generated for."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

from tilewright.native.emit import Function, module_text
from tilewright.native.llvm import Target, load_cached


@dataclass(frozen=True)
class VectorUnit:
    """The intrinsics multiply narrow elements and sum the products within each int32."""

    name: str
    elements: int  # int32 values in a register
    registers: int
    register_class: str | None = None  # the inline assembly constraint of such a register
    pair_multiply: str | None = None  # int16 by int16
    pair_dot: str | None = None  # the same, added to a third vector
    byte_dot: str | None = None  # uint8 (x86) or int8 (Arm) by int8, added to a third vector
    target: Target | None = None  # the host, unless fewer instructions are to be used

    @property
    def is_x86(self) -> bool:
        return self.pair_multiply is not None

    def load(self, function: Function) -> Callable[..., None]:
        """Compile a function, or fetch it from the cache. Addresses are passed as integers."""
        library = load_cached(module_text([function]), self.target)
        return library.function(function.name, None, *[ctypes.c_int64] * len(function.parameters))


def _with_vnni(unit: VectorUnit, name: str) -> VectorUnit:
    pair_dot, byte_dot = (f"llvm.x86.avx512.vpdp{types}d.{32 * unit.elements}" for types in ("wss", "bus"))
    return replace(unit, name=name, pair_dot=pair_dot, byte_dot=byte_dot)


AVX512 = VectorUnit("AVX-512", 16, 32, "v", "llvm.x86.avx512.pmaddw.d.512")
AVX2 = VectorUnit("AVX2", 8, 16, "x", "llvm.x86.avx2.pmadd.wd")
SSE2 = VectorUnit("SSE2", 4, 16, "x", "llvm.x86.sse2.pmadd.wd")
NEON = VectorUnit("NEON", 4, 32, "w")
PORTABLE = VectorUnit("portable", 4, 16)
AVX512_VNNI = _with_vnni(AVX512, "AVX-512 VNNI")
AVX_VNNI = _with_vnni(AVX2, "AVX-VNNI")
NEON_DOT = replace(NEON, name="NEON with dot products", byte_dot="llvm.aarch64.neon.sdot.v4i32.v16i8")

# From the best to the plainest, each with the features that it needs.
_X86_UNITS = {
    AVX512_VNNI: ["+avx512bw", "+avx512vnni"],
    AVX512: ["+avx512bw"],
    AVX_VNNI: ["+avx2", "+avxvnni"],
    AVX2: ["+avx2"],
    SSE2: [],
}
_ARM_UNITS = {NEON_DOT: ["+dotprod"], NEON: []}


def units_of(target: Target) -> list[VectorUnit]:
    """The processor's best unit, and then the fallbacks, each restricted to its own instructions."""
    is_arm = target.triple.startswith(("aarch64", "arm64"))
    units = _X86_UNITS if target.triple.startswith("x86_64") else _ARM_UNITS if is_arm else {}
    usable = [
        replace(unit, target=Target(target.triple, "", ",".join(needs)))
        for unit, needs in [*units.items(), (PORTABLE, [])]
        if set(needs) <= set(target.features.split(","))
    ]
    return [replace(usable[0], target=None), *usable[1:]]


@cache
def host_unit() -> VectorUnit:
    return units_of(Target.host())[0]
