"""Other programs' exact products, for benchmark_gemm.py. Each takes part if it is installed and applies.

A peer is given its operands in its own form and may leave its result so: neither conversion is timed.
It is a pair of calls, one that multiplies and one that reads the first row of what that gave.
"""

import ctypes
import shutil
import subprocess
from functools import cache
from importlib.util import find_spec

import numpy as np
from blake3 import blake3

from tilewright.native.cache import cache_directory
from tilewright.native.llvm import Target

NUMPY_VOLUME = 1 << 27  # NumPy's integer loop is left out of larger products, where it is far behind.
FFLAS_SOURCE = """
#include <fflas-ffpack/fflas/fflas.h>
#include <givaro/modular-balanced.h>
template <class T> void multiply(long p, long m, long k, long n, T* a, T* b, T* c) {
  Givaro::ModularBalanced<T> field(p);
  FFLAS::fgemm(field, FFLAS::FflasNoTrans, FFLAS::FflasNoTrans, m, n, k, 1, a, k, b, n, 0, c, n);
}
extern "C" void float32(long p, long m, long k, long n, float* a, float* b, float* c) {
  multiply(p, m, k, n, a, b, c);
}
extern "C" void float64(long p, long m, long k, long n, double* a, double* b, double* c) {
  multiply(p, m, k, n, a, b, c);
}
"""


def peers(a, b, system):
    found = {}
    for each in (_numpy, _floats, _flint, _fflas, _torch, _jax):
        found |= dict(each(a, b, system))
    return found


def _first_row(result):
    return [int(value) for value in np.asarray(result).reshape(-1, result.shape[-1])[0]]


def _numpy(a, b, system):
    volume = a.size * b.shape[-1]
    if system.wraps and volume <= NUMPY_VOLUME:
        yield "NumPy", (lambda: np.matmul(a, b, dtype=system.dtype), _first_row)
    elif a.dtype == object and volume <= NUMPY_VOLUME >> 8:
        yield "NumPy", (lambda: a @ b, _first_row)


def _floats(a, b, system):
    """BLAS on floats while they are exact, and for int32 on 16-bit halves."""
    if a.dtype == object:
        return
    bound = a.shape[-1] * max(-int(a.min()), int(a.max())) * max(-int(b.min()), int(b.max()))
    if bound <= 2**53:
        dtype, whole = ("float32", np.int32) if bound <= 2**24 else ("float64", np.int64)
        left, right, modulus = a.astype(dtype), b.astype(dtype), None if system.wraps else system.modulus
        yield f"BLAS {dtype}", (lambda: _reduced((left @ right).astype(whole), modulus), _first_row)
    elif system.name == "int32":
        yield "BLAS float64", (lambda: _in_halves(a, b), _first_row)


def _reduced(sums, modulus):
    return sums % modulus if modulus else sums


def _in_halves(a, b):
    a_low, b_low = a.astype(np.int16), b.astype(np.int16)
    a_high, b_high = (((whole - low) >> 16).astype(np.float64) for whole, low in ((a, a_low), (b, b_low)))
    a_low, b_low = a_low.astype(np.float64), b_low.astype(np.float64)
    cross = (a_low @ b_high + a_high @ b_low).astype(np.int64)
    return ((a_low @ b_low).astype(np.int64) + (cross << 16)).astype(np.int32)


def _flint(a, b, system):
    if find_spec("flint") and a.ndim == 2 and system.name != "int32":
        import flint

        modular = system.modulus and not system.wraps
        kind, options = (flint.nmod_mat, [system.modulus]) if modular else (flint.fmpz_mat, [])
        if system.has_wide_residues:
            kind, options = flint.fmpz_mod_mat, [flint.fmpz_mod_ctx(system.modulus)]
        left, right = (kind(*each.shape, each.ravel().tolist(), *options) for each in (a, b))
        yield "FLINT", (lambda: left * right, lambda c: [int(c[0, j]) for j in range(c.ncols())])


def _fflas(a, b, system):
    """In its fields of floats, which end at 2^26. Its others are slower than FLINT."""
    modulus = system.modulus or 0
    if a.ndim == 2 and modulus % 2 and modulus < 2**26 and (library := _fflas_library()):
        dtype = np.dtype(np.float32 if modulus < 2**9 else np.float64)
        left, right = (((each + modulus // 2) % modulus - modulus // 2).astype(dtype) for each in (a, b))

        def multiply():
            result = np.empty((len(a), b.shape[1]), dtype)
            sizes = map(ctypes.c_long, (modulus, *a.shape, b.shape[1]))
            library[dtype.name](*sizes, left.ctypes, right.ctypes, result.ctypes)
            return result

        yield "FFLAS", (multiply, _first_row)


@cache
def _fflas_library():
    """It is a library of C++ templates, so a few lines are compiled, once for each machine."""
    if not (shutil.which("g++") and shutil.which("pkg-config")):
        return None
    flags = subprocess.run(
        ["pkg-config", "--cflags", "--libs", "fflas-ffpack"], capture_output=True, text=True
    )
    if flags.returncode:
        return None
    path = cache_directory() / f"fflas-{blake3(f'{Target.host()} {FFLAS_SOURCE}'.encode()).hexdigest(8)}.so"
    if not path.exists():
        command = ["g++", "-O2", "-march=native", "-shared", "-fPIC", "-w", "-x", "c++", "-", "-o", path]
        subprocess.run([*command, *flags.stdout.split()], input=FFLAS_SOURCE, text=True, check=True)
    return ctypes.CDLL(path)


def _torch(a, b, system):
    if find_spec("torch") and system.name == "int32":
        import torch

        left, right = (torch.from_numpy(each.astype(np.int32)) for each in (a, b))
        yield "PyTorch", (lambda: left @ right, _first_row)
        if a.dtype == np.int8:
            yield "PyTorch int8", (lambda: torch._int_mm(*map(torch.from_numpy, (a, b))), _first_row)


def _jax(a, b, system):
    if find_spec("jax") and system.name == "int32":
        import jax

        on_device = [jax.device_put(each.astype(np.int32)) for each in (a, b)]
        compiled = jax.jit(jax.numpy.matmul).lower(*on_device).compile()
        yield "JAX", (lambda: compiled(*on_device).block_until_ready(), _first_row)
