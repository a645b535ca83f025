"""The native loop that runs the table of `bytecode`. It is the same for every program, so it is cached."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from tilewright.native.emit import I32, I64, Function, IRValue, Pointer, Variable, module_text
from tilewright.native.llvm import load_cached
from tilewright.spatial.program.nodes import SOURCE_COUNTS
from tilewright.spatial.run import bytecode
from tilewright.spatial.run.semantics import DualWord, Tape, evaluate


@cache
def load_interpreter(arithmetic: str) -> Callable[..., Any]:
    """`interpret(table, kernels, state, memory, input, output, pause)`.

    It returns at HALT, or soon after `pause` instructions have been executed, and can then be called again.
    """
    library = load_cached(module_text([_Interpreter(arithmetic).function]))
    return library.function("interpret", None, *[ctypes.c_void_p] * 6, ctypes.c_int64)


class _Interpreter:
    def __init__(self, arithmetic: str) -> None:
        self.function = function = Function("interpret")
        self._table, self._kernels, self._state = function.pointers("table kernels state", I64)
        self._memory, self._input, self._output = function.pointers("memory input output")
        [self._pause] = function.integers("pause")
        self._next = Variable((self._state + bytecode.NEXT_RECORD).load())
        self._executed = Variable((self._state + bytecode.EXECUTED).load())
        function.emit("br label %dispatch\ndispatch:")
        self._record = self._next.value
        cases = " ".join(f"i64 {opcode}, label %op{opcode}" for opcode in range(bytecode.HALT))
        function.emit(f"switch {self._fetch()}, label %halt [{cases}]")
        for opcode, (op, predicate) in enumerate(bytecode.VARIANTS):
            function.emit(f"op{opcode}:")
            self._instruction(op, predicate, arithmetic)
            function.emit("br label %dispatch")
        for opcode, emit_record in ((bytecode.NEXT, self._repeat), (bytecode.CALL, self._call)):
            function.emit(f"op{opcode}:")
            emit_record()
            function.emit(f"br {self._executed.value < self._pause}, label %dispatch, label %leave")
        function.emit("halt:")
        self._next.value = self._record
        function.emit("br label %leave\nleave:")
        (self._state + bytecode.NEXT_RECORD).store(self._next.value)
        (self._state + bytecode.EXECUTED).store(self._executed.value)

    def _fetch(self) -> IRValue:
        place = self._next.value
        self._next.value = place + 1
        return (self._table + place).load()

    def _counter(self) -> Pointer:
        return self._state + bytecode.COUNTERS + self._fetch()

    def _operand(self) -> Pointer:
        position = Variable(self._fetch())
        with self.function.loop(0, self._fetch()):
            position.value += self._counter().load() * self._fetch()
        return self._memory + position.value

    def _advance(self, words: Pointer, slot: int) -> Pointer:
        tape = Tape(words, self._state + slot)
        word = tape.advance()
        tape.save()
        return word

    def _instruction(self, op: str, predicate: str | None, arithmetic: str) -> None:
        self._executed.value += 1
        sources = [DualWord.of(self._operand().load()) for _ in range(SOURCE_COUNTS[op])]
        if op == "send":
            self._advance(self._output, bytecode.SENT).store(sources[0].bits)
            return
        destination = self._operand()
        if op == "set":
            destination.store(self._fetch().convert("trunc", I32))
        elif op == "recv":
            destination.store(self._advance(self._input, bytecode.RECEIVED).load())
        else:
            destination.store(evaluate(op, predicate, sources, arithmetic).bits)

    def _continue_at(self, counter: Pointer, reached: IRValue, count: IRValue, record: IRValue) -> None:
        counter.store(self.function.constant(0))
        with self.function.when(reached < count):
            counter.store(reached)
            self._next.value = record

    def _repeat(self) -> None:
        counter = self._counter()
        self._continue_at(counter, counter.load() + 1, self._fetch(), self._fetch())

    def _call(self) -> None:
        counter = self._counter()
        count, iterations, instructions, index, regions = (self._fetch() for _ in range(5))
        first = counter.load()
        end = (first + iterations).min(count)
        pointers = (self._table + self._next.value, self._state, self._memory, self._input, self._output)
        arguments = ", ".join(map(str, [*(pointer.address for pointer in pointers), first, end]))
        self.function.emit(f"call void {(self._kernels + index).of('ptr').load().name}({arguments})")
        self._next.value += regions
        self._executed.value += (end - first) * instructions
        self._continue_at(counter, end, count, self._record)
