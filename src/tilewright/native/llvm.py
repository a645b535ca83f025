"""LLVM IR text to callable machine code."""

import ctypes
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from blake3 import blake3

from tilewright.native.cache import read_entry, write_entry
from tilewright.native.child import Child, ChildDiedError

# Calls a function by its name. It may change the byte arrays, whose addresses it is given.
Runner = Callable[[str, list[int | bytearray]], None]

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


class SelfTestError(Exception):
    """New code gave a wrong result, or the process that compiled and ran it died."""


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str

    @staticmethod
    @cache
    def host() -> "Target":
        triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features().flatten()
        if triple.startswith(("aarch64", "arm64")) and _has_arm_dot_products():
            features = f"{features},+dotprod".lstrip(",")
        return Target(triple, llvm.get_host_cpu_name(), features)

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

    def run(self, name: str, arguments: list[int | bytearray]) -> None:
        """This library's `Runner`."""
        self.function(name, None, *[ctypes.c_void_p] * len(arguments))(
            *(
                each if isinstance(each, int) else (ctypes.c_char * len(each)).from_buffer(each)
                for each in arguments
            )
        )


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


def load_cached(
    ir: str, target: Target | None = None, self_test: Callable[[Runner], bool] = lambda run: True
) -> Library:
    """Compile IR once per machine, and keep it if it passes."""
    chosen = target or Target.host()
    return load_or_compile(f"{Target.host()} {chosen} {ir}", lambda: _compile_and_test(ir, chosen, self_test))


def load_or_compile(recipe: str, build: Callable[[], bytes]) -> Library:
    """`build` gives object code, unless the cache has it. `recipe` must name all that shapes the code."""
    key = blake3(f"{llvmlite.__version__} {recipe}".encode()).hexdigest()
    if not (object_code := read_entry(key)):
        object_code = build()
        write_entry(key, object_code)
    return Library(object_code)


def _compile_and_test(ir: str, target: Target, self_test: Callable[[Runner], bool]) -> bytes:
    """Uses a child process, to keep LLVM's 30 MiB out of the budget and to survive an illegal instruction."""
    try:
        child = Child()
    except (OSError, TypeError, ChildDiedError):  # An embedded Python may be unable to start another.
        object_code = compile_object(ir, target)
        passed = self_test(Library(object_code).run)
    else:

        def run(name: str, arguments: list[int | bytearray]) -> None:
            for argument, changed in zip(
                arguments, child.call(_run, object_code, name, arguments), strict=True
            ):
                if isinstance(argument, bytearray):
                    argument[:] = changed

        try:
            object_code = child.call(compile_object, ir, target)
            passed = self_test(run)
        except ChildDiedError as error:
            raise SelfTestError(f"its process {error}") from None
        finally:
            child.close()
    if not passed:
        raise SelfTestError("it gave a wrong result")
    return object_code


_load_once = cache(Library)


def _run(object_code: bytes, name: str, arguments: list[Any]) -> list[Any]:
    """Runs in the child, and returns the arguments as the call left them."""
    _load_once(object_code).run(name, arguments)
    return arguments


def _has_arm_dot_products() -> bool:
    """Not every version of LLVM reports them. All of Apple's processors have them."""
    with suppress(OSError):
        return "asimddp" in Path("/proc/cpuinfo").read_text().split()
    return sys.platform == "darwin"
