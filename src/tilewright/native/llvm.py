"""LLVM IR text to callable machine code."""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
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


def load_cached(ir: str, target: Target | None = None) -> Library:
    """Compile IR once per machine. Entries are named by all that shapes them and carry their own digest."""
    target = target or Target.host()
    key = blake3(f"{llvmlite.__version__} {target} {ir}".encode()).hexdigest()
    path = cache_directory() / "llvm" / key
    with suppress(OSError):
        entry = path.read_bytes()
        if blake3(entry[_DIGEST_BYTES:]).digest() == entry[:_DIGEST_BYTES]:
            return Library(entry[_DIGEST_BYTES:])
    object_code = compile_object(ir, target)
    with suppress(OSError):  # A full cache disk costs time, not the result.
        write_bytes(path, blake3(object_code).digest() + object_code)
    return Library(object_code)
