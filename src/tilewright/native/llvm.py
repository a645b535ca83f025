"""LLVM IR text to callable machine code."""

import ctypes
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import cache
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from blake3 import blake3

from tilewright.files import write_bytes
from tilewright.native.cache import cache_directory

_DIGEST_BYTES = 32

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str

    @staticmethod
    @cache
    def host() -> "Target":
        features = llvm.get_host_cpu_features().flatten()
        return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)

    def machine(self, level: int = 3) -> Any:
        return llvm.Target.from_triple(self.triple).create_target_machine(
            cpu=self.cpu, features=self.features, opt=level, reloc="pic", codemodel="small"
        )


class Library:
    """Object code loaded into this process."""

    def __init__(self, object_code: bytes) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), Target.host().machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
        self._engine.finalize_object()

    def function(self, name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
        """The named function, given its ctypes signature. Calls release the GIL."""
        function: Any = ctypes.CFUNCTYPE(result, *arguments)(self._engine.get_function_address(name))
        function.library = self  # The code is unmapped when its engine goes.
        return function  # type: ignore[no-any-return]


def compile_object(ir: str, target: Target, level: int = 3) -> bytes:
    """Optimize IR at `level` (0 to 3) and emit object code."""
    machine = target.machine(level)
    module = llvm.parse_assembly(ir)
    module.triple = target.triple
    module.data_layout = str(machine.target_data)
    module.verify()
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=level))
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


def compile_elsewhere(ir: str, target: Target) -> bytes:
    """Compile in a child process: the optimizer takes some 30 MiB, which no memory budget allows for."""
    command = [sys.executable, "-P", "-m", __name__, *astuple(target)]
    with suppress(OSError, subprocess.CalledProcessError):
        child = subprocess.run(command, input=ir.encode(), capture_output=True, check=True)
        if object_code := _unsealed(child.stdout):
            return object_code
    return compile_object(ir, target)  # An embedded Python may be unable to start another.


def load_cached(ir: str, target: Target | None = None) -> Library:
    """Compile IR once per machine. Entries are named by all that shapes them and carry their own digest."""
    target = target or Target.host()
    key = blake3(f"{llvmlite.__version__} {target} {ir}".encode()).hexdigest()
    path = cache_directory() / "llvm" / key
    with suppress(OSError):
        if object_code := _unsealed(path.read_bytes()):
            return Library(object_code)
    object_code = compile_elsewhere(ir, target)
    with suppress(OSError):  # A full cache disk costs time, not the result.
        write_bytes(path, _sealed(object_code))
    return Library(object_code)


def _sealed(object_code: bytes) -> bytes:
    return blake3(object_code).digest() + object_code


def _unsealed(entry: bytes) -> bytes | None:
    object_code = entry[_DIGEST_BYTES:]
    return object_code if _sealed(object_code) == entry else None


if __name__ == "__main__":
    sys.stdout.buffer.write(_sealed(compile_object(sys.stdin.read(), Target(*sys.argv[1:]))))
