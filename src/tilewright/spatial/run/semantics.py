"""What each instruction computes, as LLVM IR. The interpreter and the compiler both take it from here."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple
from zlib import crc32

from tilewright.native.emit import I32, IRValue, Pointer, Variable
from tilewright.spatial.program.model import I32_WRAP

# Hosts differ in the NaN that arithmetic gives, so every one is replaced by this.
CANONICAL_NAN = 0x7FC00000

# An arithmetic that no file can ask for. Operations hash their operands, so a word identifies its formula.
FINGERPRINTS = "fingerprints"

# It is 1 modulo 4, so a word that is both operands loses only one bit.
_MULTIPLIER = 0x2C1B3C6D
_COMPARISONS = {"lt": "fcmp olt", "le": "fcmp ole", "gt": "fcmp ogt", "ge": "fcmp oge"}


class DualWord(NamedTuple):
    """A word's exact `bits`, and the same as a float `number` that may be any NaN where the bits are one.

    Arithmetic reads only the number. So in a chain of it, only the last result pays for the test for NaN.
    """

    bits: IRValue
    number: IRValue

    @staticmethod
    def of(bits: IRValue) -> "DualWord":
        return DualWord(bits, bits.bitcast("float"))


class Tape:
    """One of the two tapes, and the place in the run's state that says how far it has come."""

    def __init__(self, words: Pointer, saved_position: Pointer) -> None:
        self._words = words
        self._saved_position = saved_position
        self._position = Variable(saved_position.load())

    def advance(self) -> Pointer:
        position = self._position.value
        self._position.value = position.binary("add nsw", 1)
        return self._words + position

    def save(self) -> None:
        self._saved_position.store(self._position.value)


def evaluate(op: str, predicate: str | None, sources: Sequence[DualWord], arithmetic: str) -> DualWord:
    """The result of any instruction but `set`, `recv` and `send`."""
    first, function = sources[0], sources[0].bits.function
    if op == "copy":
        return first
    if arithmetic == FINGERPRINTS:
        name = (predicate or "lt") if op == "cmp" else op
        return DualWord.of(reduce(partial(_hash, crc32(name.encode())), (source.bits for source in sources)))
    if op == "select":
        chosen = function.value("i1", f"icmp ne {first.bits}, 0")
        pairs = zip(sources[1], sources[2], strict=True)
        return DualWord(*(function.value(yes.type, f"select {chosen}, {yes}, {no}") for yes, no in pairs))
    second = sources[1]
    if op == "cmp":
        if predicate in ("eq", "ne"):
            test = f"icmp {predicate} {first.bits}, {second.bits.name}"
        else:
            test = f"{_COMPARISONS[predicate or 'lt']} {first.number}, {second.number.name}"
        return DualWord.of(function.value("i1", test).convert("zext", I32))
    # Integer programs have no `div`, but the interpreter's table of opcodes does.
    if arithmetic == I32_WRAP and op != "div":
        return DualWord.of(first.bits.binary(op, second.bits))
    # Without fast-math flags LLVM neither fuses nor reorders, and keeps subnormals.
    number = first.number.binary(f"f{op}", second.number)
    is_nan = function.value("i1", f"fcmp uno {number}, {number.name}")
    return DualWord(
        function.value(I32, f"select {is_nan}, i32 {CANONICAL_NAN}, {number.bitcast(I32)}"), number
    )


def _hash(salt: int, left: IRValue, right: IRValue) -> IRValue:
    """One-to-one in each operand, so that a difference survives a sum of any length."""
    mixed = (left * _MULTIPLIER + right) ^ (salt >> 1)
    return (mixed << 15) | mixed.binary("lshr", 17)
