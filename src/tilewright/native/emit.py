"""A small notation for writing LLVM IR from Python: numbers, vectors, pointers and loops.

Python's own `for` unrolls at generation time; `Function.loop` is a loop in the generated code. All
arithmetic wraps. IR is built as text because every process must rebuild it to find its cached object code.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

I8, I16, I32, I64, I128, F32, F64 = "i8", "i16", "i32", "i64", "i128", "float", "double"


def vector_type(elements: int, element: str = I32) -> str:
    return f"<{elements} x {element}>"


@dataclass(frozen=True)
class IRValue:
    """An integer or a vector of them. A Python int beside one is a constant of the same type."""

    function: "Function"
    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def elements(self) -> int:
        """0 for a scalar."""
        return int(self.type[1:].split()[0]) if self.type.startswith("<") else 0

    @property
    def element(self) -> str:
        return self.type.split()[-1].rstrip(">")

    def like(self, other: "IRValue | float") -> "IRValue":
        return other if isinstance(other, IRValue) else self.function.constant(other, self.type)

    def binary(self, opcode: str, other: "IRValue | float") -> "IRValue":
        return self.function.value(self.type, f"{opcode} {self}, {self.like(other).name}")

    def __add__(self, other: "IRValue | int") -> "IRValue":
        return self.binary("add", other)

    def __sub__(self, other: "IRValue | int") -> "IRValue":
        return self.binary("sub", other)

    def __mul__(self, other: "IRValue | int") -> "IRValue":
        return self.binary("mul", other)

    def __floordiv__(self, other: "IRValue | int") -> "IRValue":
        return self.binary("udiv", other)

    def __and__(self, other: "IRValue | int") -> "IRValue":
        return self.binary("and", other)

    def __or__(self, other: "IRValue | int") -> "IRValue":
        return self.binary("or", other)

    def __xor__(self, other: "IRValue | int") -> "IRValue":
        return self.binary("xor", other)

    def __lshift__(self, other: int) -> "IRValue":
        return self.binary("shl", other)

    def __rshift__(self, other: int) -> "IRValue":
        return self.binary("ashr", other)

    def __lt__(self, other: "IRValue | int") -> "IRValue":
        return self.compare("icmp slt", other)

    def __ge__(self, other: "IRValue | int") -> "IRValue":
        return self.compare("icmp sge", other)

    def compare(self, opcode: str, other: "IRValue | float") -> "IRValue":
        """Such as `icmp ult` or `fcmp olt`."""
        return self.function.value(self._of("i1"), f"{opcode} {self}, {self.like(other).name}")

    def select(self, chosen: "IRValue", otherwise: "IRValue | int") -> "IRValue":
        """`chosen` where this condition holds."""
        return self.function.value(chosen.type, f"select {self}, {chosen}, {chosen.like(otherwise)}")

    def intrinsic(self, name: str, other: "IRValue | int") -> "IRValue":
        """A two-operand LLVM intrinsic, such as `smin`."""
        return self.function.call(self.type, f"llvm.{name}.{_mangled(self.type)}", self, self.like(other))

    def min(self, other: "IRValue | int") -> "IRValue":
        return self.intrinsic("smin", other)

    def max(self, other: "IRValue | int") -> "IRValue":
        return self.intrinsic("smax", other)

    def reduce(self, operation: str) -> "IRValue":
        """Combine a vector's elements with `add` or `or`."""
        return self.function.call(self.element, f"llvm.vector.reduce.{operation}.{_mangled(self.type)}", self)

    def convert(self, opcode: str, element: str) -> "IRValue":
        """Such as `sext`, `zext` or `trunc`, element by element."""
        if element == self.element:
            return self
        return self.function.value(self._of(element), f"{opcode} {self} to {self._of(element)}")

    def bitcast(self, to: str) -> "IRValue":
        return self.function.value(to, f"bitcast {self} to {to}")

    def view(self, element: str) -> "IRValue":
        """The same bits as a vector of other integers."""
        count = self.elements * int(self.element[1:]) // int(element[1:])
        return self.bitcast(vector_type(count, element))

    def shuffle(self, indices: Sequence[int], second: "IRValue | None" = None) -> "IRValue":
        chosen = self.function.constants(indices)
        result = vector_type(len(indices), self.element)
        return self.function.value(result, f"shufflevector {self}, {second or self}, {chosen}")

    def broadcast(self, elements: int) -> "IRValue":
        single = vector_type(1, self.type)
        vector = self.function.value(single, f"insertelement {single} poison, {self}, i32 0")
        return vector.shuffle([0] * elements)

    def _of(self, element: str) -> str:
        return vector_type(self.elements, element) if self.elements else element


@dataclass(frozen=True)
class Pointer:
    """An address. Adding to it counts in elements."""

    address: IRValue
    element: str = I32

    def __add__(self, count: IRValue | int) -> "Pointer":
        function = self.address.function
        offset = count if isinstance(count, IRValue) else function.constant(count)
        moved = function.value("ptr", f"getelementptr {self.element}, {self.address}, {offset}")
        return Pointer(moved, self.element)

    def of(self, element: str) -> "Pointer":
        return Pointer(self.address, element)

    def load(self, elements: int = 0, mask: IRValue | None = None) -> IRValue:
        """One element, or a vector. Elements outside the mask are zero, and their memory is not touched."""
        function = self.address.function
        loaded = vector_type(elements, self.element) if elements else self.element
        if mask is None:
            return function.value(loaded, f"load {loaded}, {self.address}, align 1")
        arguments = self.address, function.constant(4, I32), mask, function.constant(0, loaded)
        return function.call(loaded, f"llvm.masked.load.{_mangled(loaded)}.p0", *arguments)

    def store(self, value: IRValue, mask: IRValue | None = None) -> None:
        function = self.address.function
        if mask is None:
            function.emit(f"store {value}, {self.address}, align 1")
        else:
            arguments = value, self.address, function.constant(4, I32), mask
            function.call("void", f"llvm.masked.store.{_mangled(value.type)}.p0", *arguments)

    def add(self, value: IRValue, mask: IRValue | None = None) -> None:
        self.store(self.load(value.elements, mask) + value, mask)

    def prefetch(self, locality: int = 3) -> None:
        """Hint at a coming read: 3 asks for the nearest cache, 2 for the next. Any address is allowed."""
        function = self.address.function
        hints = (function.constant(hint, I32) for hint in (0, locality, 1))
        function.call("void", "llvm.prefetch.p0", self.address, *hints)


class Variable:
    """A value that changes in a loop. LLVM keeps it in a register."""

    def __init__(self, initial: IRValue) -> None:
        self._slot = initial.function.allocate(1, initial.type)
        self._slot.store(initial)

    @property
    def value(self) -> IRValue:
        return self._slot.load()

    @value.setter
    def value(self, new: IRValue) -> None:
        self._slot.store(new)


class Function:
    """A function without a result. Its parameters are declared in order with `integers` and `pointers`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.parameters: list[IRValue] = []
        self.declarations: set[str] = set()
        self.helpers: list[Function] = []
        self._allocations: list[str] = []
        self._body: list[str] = []

    def integers(self, names: str) -> list[IRValue]:
        return [self._parameter(I64, name) for name in names.split()]

    def pointers(self, names: str, element: str = I32) -> list[Pointer]:
        return [Pointer(self._parameter("ptr", name), element) for name in names.split()]

    def constant(self, number: float, of_type: str = I64) -> IRValue:
        scalar = IRValue(self, of_type, str(number))
        return IRValue(self, of_type, f"splat ({scalar.element} {number})") if scalar.elements else scalar

    def constants(self, numbers: Sequence[int]) -> IRValue:
        return IRValue(self, vector_type(len(numbers)), f"<{', '.join(f'i32 {n}' for n in numbers)}>")

    def zeros(self, elements: int, element: str = I32) -> IRValue:
        return self.constant(0, vector_type(elements, element))

    def first_elements(self, count: IRValue, elements: int) -> IRValue:
        """The mask of a vector's first `count` elements."""
        indices = self.constants(range(elements))
        return indices < count.min(elements).max(0).convert("trunc", I32).broadcast(elements)

    def allocate(self, count: int, element: str = I32) -> Pointer:
        """Space on the stack."""
        name = f"%s{len(self._allocations)}"
        self._allocations.append(f"{name} = alloca {element}, i32 {count}, align 64")
        return Pointer(IRValue(self, "ptr", name), element)

    def emit(self, instruction: str) -> None:
        self._body.append(instruction)

    def value(self, of_type: str, instruction: str) -> IRValue:
        name = f"%v{len(self._body)}"
        self.emit(instruction if of_type == "void" else f"{name} = {instruction}")
        return IRValue(self, of_type, name)

    def call(self, result: str, name: str, *arguments: IRValue) -> IRValue:
        self.declarations.add(f"declare {result} @{name}({', '.join(each.type for each in arguments)})")
        return self.value(result, f"call {result} @{name}({', '.join(map(str, arguments))})")

    def call_helper(self, helper: "Function", *arguments: Pointer | IRValue | int) -> None:
        """Calls another generated function, which is compiled once, however many calls there are."""
        if helper not in self.helpers:
            self.helpers.append(helper)
        values = (
            each.address if isinstance(each, Pointer) else parameter.like(each)
            for each, parameter in zip(arguments, helper.parameters, strict=True)
        )
        self.emit(f"call void @{helper.name}({', '.join(map(str, values))}) noinline")

    @contextmanager
    def when(self, condition: IRValue) -> Iterator[None]:
        label = f"when{len(self._body)}"
        self.emit(f"br {condition}, label %{label}, label %{label}.end\n{label}:")
        yield
        self.emit(f"br label %{label}.end\n{label}.end:")

    @contextmanager
    def loop(self, start: IRValue | int, stop: IRValue | int, step: IRValue | int = 1) -> Iterator[IRValue]:
        """Like `range`, with a positive step. LLVM neither unrolls nor vectorizes it."""
        counter = Variable(self.constant(0) + start)
        label = f"loop{len(self._body)}"
        self.emit(f"br label %{label}\n{label}:")
        index = counter.value
        self.emit(f"br {index < stop}, label %{label}.body, label %{label}.end\n{label}.body:")
        yield index
        counter.value = index.binary("add nsw", step)
        self.emit(f"br label %{label}, !llvm.loop !0\n{label}.end:")

    def spans(self, count: IRValue, elements: int) -> Iterator[tuple[IRValue, IRValue | None]]:
        """Cover `count` elements with vectors, as (offset, mask).

        The caller's loop body is generated twice: for the whole vectors, and with a mask for the rest.
        """
        whole = count // elements * elements
        with self.loop(0, whole, elements) as offset:
            yield offset, None
        with self.when(whole < count):
            yield whole, self.first_elements(count - whole, elements)

    def definition(self) -> str:
        head = f"define dso_local void @{self.name}({', '.join(map(str, self.parameters))}) #0 {{"
        return "\n".join([head, *self._allocations, *self._body, "ret void", "}"])

    def _parameter(self, of_type: str, name: str) -> IRValue:
        self.parameters.append(IRValue(self, of_type, f"%{name}"))
        return self.parameters[-1]


def module_text(functions: Sequence[Function]) -> str:
    functions = [*functions, *(helper for function in functions for helper in function.helpers)]
    declarations = sorted(set().union(*(function.declarations for function in functions)))
    footer = [
        # Without the minimum width, LLVM halves 512-bit vectors on processors that prefer 256.
        'attributes #0 = { nounwind "no-builtins" "min-legal-vector-width"="512" }',
        "!0 = distinct !{!0, !1}",
        '!1 = !{!"llvm.loop.disable_nonforced"}',
    ]
    return "\n".join([*(function.definition() for function in functions), *declarations, *footer])


def _mangled(of_type: str) -> str:
    return of_type.replace("<", "v").replace(" x ", "").removesuffix(">")
