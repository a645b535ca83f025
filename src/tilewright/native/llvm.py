"""LLVM IR text to callable machine code.

Run as a program, this is the child process that compiles, and that runs new code until it is trusted.
"""

import ctypes
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from blake3 import blake3

from tilewright.native.cache import read_entry, write_entry

# Calls a function by its name. It may change the byte arrays, whose addresses it is given.
Runner = Callable[[str, list[int | bytearray]], None]

_READY = b"ready to compile\n"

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
    """In a child: no budget allows for the optimizer's 30 MiB, and an illegal instruction ends only it."""
    try:
        child = _Child()
    except (OSError, TypeError):  # An embedded Python may be unable to start another.
        object_code = compile_object(ir, target)
        passed = self_test(Library(object_code).run)
    else:
        try:
            object_code = child.ask((ir, astuple(target)))
            passed = self_test(child.run)
        finally:
            child.close()
    if not passed:
        raise SelfTestError("it gave a wrong result")
    return object_code


class _Child:
    """The other end of `_serve`."""

    def __init__(self) -> None:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
        )
        assert self._process.stdout is not None
        # Whatever a customized Python prints as it starts comes first.
        if not any(line.endswith(_READY) for line in self._process.stdout):
            self.close()
            raise ChildProcessError

    def ask(self, question: object) -> Any:
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        try:
            self._process.stdin.write(pickle.dumps(question))
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self.close()
            raise SelfTestError(f"its process ended with status {self._process.returncode}") from None

    def run(self, name: str, arguments: list[int | bytearray]) -> None:
        for argument, changed in zip(arguments, self.ask((name, arguments)), strict=True):
            if isinstance(argument, bytearray):
                argument[:] = changed

    def close(self) -> None:
        with suppress(OSError), self._process:
            self._process.kill()


def _serve() -> None:
    """Compiles, and then runs what it has compiled as often as it is asked."""

    def answer(reply: object) -> None:
        sys.stdout.buffer.write(pickle.dumps(reply))
        sys.stdout.buffer.flush()

    print(_READY.decode(), end="", flush=True)
    ir, target = pickle.load(sys.stdin.buffer)
    answer(object_code := compile_object(ir, Target(*target)))
    library = Library(object_code)
    while True:
        name, arguments = pickle.load(sys.stdin.buffer)
        library.run(name, arguments)
        answer(arguments)


def _has_arm_dot_products() -> bool:
    """Not every version of LLVM reports them. All of Apple's processors have them."""
    with suppress(OSError):
        return "asimddp" in Path("/proc/cpuinfo").read_text().split()
    return sys.platform == "darwin"


if __name__ == "__main__":
    _serve()
