"""Hot loops as native code.

Each region reaches a kernel as a pointer of its own, so LLVM knows that regions do not overlap, and the code
does not depend on their order. Words that a kernel names only by constants live in registers.
"""

import ctypes
from collections.abc import Sequence
from functools import lru_cache
from itertools import count

from tilewright.native.emit import I32, I64, Function, IRValue, Pointer, Variable, module_text
from tilewright.native.llvm import Library, Target, compile_object
from tilewright.spatial.program.nodes import Instruction, Loop, Operand
from tilewright.spatial.run import bytecode
from tilewright.spatial.run.bytecode import HotLoop, live_operands, resolve
from tilewright.spatial.run.semantics import DualWord, Tape, evaluate

_OPTIMIZATION_LEVEL = 2


class CompiledKernels:
    """Owns the code at `addresses`. Each is `kernel(positions, state, memory, input, output, first, end)`."""

    def __init__(self, kernels: Sequence[HotLoop], arithmetic: str) -> None:
        functions = []
        for index, kernel in enumerate(kernels):
            functions.append(_KernelBody(f"body{index}", kernel, arithmetic).function)
            functions.append(_entry(f"kernel{index}", f"body{index}", len(kernel.regions)))
        self._entries = []
        if kernels:
            library = _compile(module_text(functions))
            self._entries = [library.function(f"kernel{index}", None) for index in range(len(kernels))]
        addresses = [ctypes.cast(entry, ctypes.c_void_p) for entry in self._entries]  # type: ignore[arg-type]
        self.addresses = (ctypes.c_void_p * len(addresses))(*addresses)


@lru_cache(maxsize=4)
def _compile(ir: str) -> Library:
    return Library(compile_object(ir, Target.host(), _OPTIMIZATION_LEVEL))


def _entry(name: str, body: str, regions: int) -> Function:
    function = Function(name)
    positions, state = function.pointers("positions state", I64)
    memory, *tapes = function.pointers("memory input output")
    starts = [memory + (positions + index).load() for index in range(regions)]
    arguments = [*(pointer.address for pointer in (state, *tapes, *starts)), *function.integers("first end")]
    function.emit(f"call void @{body}({', '.join(map(str, arguments))}) noinline")
    return function


class _KernelBody:
    def __init__(self, name: str, kernel: HotLoop, arithmetic: str) -> None:
        self.function = Function(name)
        self._arithmetic = arithmetic
        self._labels = count()
        state = self._unshared("state", I64)
        self._input = Tape(self._unshared("input"), state + bytecode.RECEIVED)
        self._output = Tape(self._unshared("output"), state + bytecode.SENT)
        self._regions = {
            region: self._unshared(f"region{index}") for index, region in enumerate(kernel.regions)
        }
        first, end = self.function.integers("first end")
        self._enclosing = list(kernel.enclosing)
        self._counters = [
            (state + bytecode.COUNTERS + depth).load() for depth in range(len(kernel.enclosing))
        ]
        self._registers = {
            (region, index): [
                Variable(value) for value in DualWord.of((self._regions[region] + index).load())
            ]
            for region, index in _fixed_words(kernel)
        }
        self._loop(kernel.loop, first, end)
        for (region, index), (bits, _) in self._registers.items():
            (self._regions[region] + index).store(bits.value)
        self._input.save()
        self._output.save()

    def _unshared(self, name: str, element: str = I32) -> Pointer:
        self.function.parameters.append(IRValue(self.function, "ptr noalias", f"%{name}"))
        return Pointer(IRValue(self.function, "ptr", f"%{name}"), element)

    def _loop(self, loop: Loop, first: IRValue, end: IRValue) -> None:
        """Unlike `Function.loop`, it runs at least once and LLVM may unroll and vectorize it."""
        label = f"again{next(self._labels)}"
        counter = Variable(first)
        self.function.emit(f"br label %{label}\n{label}:")
        self._enclosing.append(loop)
        self._counters.append(counter.value)
        for node in loop.body:
            if isinstance(node, Instruction):
                self._instruction(node)
            elif node.instructions:
                self._loop(node, self.function.constant(0), self.function.constant(node.count))
        self._enclosing.pop()
        counter.value = self._counters.pop().binary("add nuw nsw", 1)
        self.function.emit(f"br {counter.value < end}, label %{label}, label %{label}.end\n{label}.end:")

    def _instruction(self, instruction: Instruction) -> None:
        op, destination, operands, literal, predicate = instruction
        sources = [self._read(operand) for operand in operands]
        if destination is None:
            self._output.advance().store(sources[0].bits)
        elif literal is not None:
            self._write(destination, DualWord.of(self.function.constant(literal, I32)))
        elif op == "recv":
            self._write(destination, DualWord.of(self._input.advance().load()))
        else:
            self._write(destination, evaluate(op, predicate, sources, self._arithmetic))

    def _locate(self, operand: Operand) -> list[Variable] | Pointer:
        first, terms = resolve(operand, self._enclosing)
        if (operand.region, first) in self._registers:
            return self._registers[operand.region, first]
        index = self.function.constant(first)
        for depth, stride in terms:
            index = index.binary("add nsw", self._counters[depth].binary("mul nsw", stride))
        return self._regions[operand.region] + index

    def _read(self, operand: Operand) -> DualWord:
        place = self._locate(operand)
        return (
            DualWord.of(place.load())
            if isinstance(place, Pointer)
            else DualWord(*(part.value for part in place))
        )

    def _write(self, operand: Operand, word: DualWord) -> None:
        place = self._locate(operand)
        if isinstance(place, Pointer):
            place.store(word.bits)
        else:
            place[0].value, place[1].value = word


def _fixed_words(kernel: HotLoop) -> list[tuple[str, int]]:
    """The words that the kernel uses in regions where no loop moves any of its operands."""
    moving = set()
    words = set()
    for operand, enclosing in live_operands(kernel.loop, kernel.enclosing):
        first, terms = resolve(operand, enclosing)
        words.add((operand.region, first))
        if terms:
            moving.add(operand.region)
    return sorted(word for word in words if word[0] not in moving)
