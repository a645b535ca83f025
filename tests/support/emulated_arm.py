"""Runs generated functions as real AArch64 code, under QEMU's user-mode emulator."""

import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

import llvmlite.binding as llvm

from tilewright.gemm.kernel.kernels import on_copies
from tilewright.native.emit import module_text
from tilewright.native.llvm import Target, compile_object

TOOLS = ("qemu-aarch64", "aarch64-linux-gnu-as", "aarch64-linux-gnu-ld")
ARM = Target("aarch64-unknown-linux-gnu", "generic", "+neon,+dotprod")

_BASE = 0x10000000
_ARGUMENTS = 20
# Reads a memory image whose first words are the arguments, calls the function and writes the image back.
_START = """
.bss
image: .skip 1 << 26
.text
.global _start
_start:
    ldr x19, =image
    mov x20, x19
1:  mov x0, 0; mov x1, x20; mov x2, 1 << 20; mov x8, 63; svc 0
    add x20, x20, x0; cmp x0, 0; b.gt 1b
    .irp offset, 144, 128, 112, 96, 80, 64
    ldp x0, x1, [x19, \\offset]; stp x0, x1, [sp, -16]!
    .endr
    ldp x0, x1, [x19]; ldp x2, x3, [x19, 16]; ldp x4, x5, [x19, 32]; ldp x6, x7, [x19, 48]
    bl {name}
2:  mov x0, 1; mov x1, x19; sub x2, x20, x19; mov x8, 64; svc 0
    add x19, x19, x0; cmp x0, 0; b.gt 2b
    mov x0, 0; mov x8, 93; svc 0
"""


def tools_are_installed():
    return all(map(shutil.which, TOOLS))


def cross_compile(function, target):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return compile_object(module_text([function]), target)


def emulate(function, folder):
    """A callable that takes integers and arrays, and changes the arrays as the function does."""
    emulator, assembler, linker = TOOLS
    folder = Path(tempfile.mkdtemp(dir=folder))
    (folder / "function.o").write_bytes(cross_compile(function, ARM))
    (folder / "start.s").write_text(_START.format(name=function.name))
    subprocess.run([assembler, "start.s", "-o", "start.o"], cwd=folder, check=True)
    subprocess.run(
        [linker, f"-Tbss={_BASE:#x}", "start.o", "function.o", "-o", "run"], cwd=folder, check=True
    )

    def run(_, arguments):
        image, buffers = bytearray(8 * _ARGUMENTS), []
        for index, argument in enumerate(arguments):
            if isinstance(argument, bytearray):
                buffers.append((argument, len(image)))
                image += argument + bytes(64 + -len(argument) % 64)
                argument = _BASE + buffers[-1][1]
            struct.pack_into("<Q", image, 8 * index, int(argument) % 2**64)
        result = subprocess.run([emulator, folder / "run"], input=image, stdout=subprocess.PIPE, check=True)
        for buffer, offset in buffers:
            buffer[:] = result.stdout[offset : offset + len(buffer)]

    return on_copies(run, function.name)
