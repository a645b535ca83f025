"""Runs generated functions for x86 processors that have other multiply-adds than this one."""

import ctypes
import re

from tilewright.native.emit import module_text
from tilewright.native.llvm import Library, Target, compile_object


def instruction(name, count):
    """IR for a multiply-add of x86 on `count` int32, as the processor's manual defines it."""
    bits, extension = (8, "zext") if "vpdpbusd" in name else (16, "sext")
    group = 32 // bits
    sums, narrow, wide = f"<{count} x i32>", f"<{count * group} x i{bits}>", f"<{count * group} x i32>"
    given, addend = (sums, f"{sums} %s0, ") if "vpdp" in name else (narrow, "")
    lines = [
        f"define internal {sums} @{name}({addend}{given} %a, {given} %b) noinline {{",
        *([] if addend else [f"%s0 = add {sums} zeroinitializer, zeroinitializer"]),
        f"%an = bitcast {given} %a to {narrow}\n%aw = {extension} {narrow} %an to {wide}",
        f"%bn = bitcast {given} %b to {narrow}\n%bw = sext {narrow} %bn to {wide}",
        f"%products = mul {wide} %aw, %bw",
    ]
    for index in range(group):
        chosen = ", ".join(f"i32 {each}" for each in range(index, count * group, group))
        lines.append(f"%p{index} = shufflevector {wide} %products, {wide} poison, {sums} <{chosen}>")
        lines.append(f"%s{index + 1} = add {sums} %s{index}, %p{index}")
    return "\n".join([*lines, f"ret {sums} %s{group}", "}"])


def spelt_out(code, unit):
    """A callable that takes integers and addresses."""
    ir = module_text([code]).replace("llvm.x86", "x86")
    ir = re.sub(r"declare .* @(x86.*)\(.*", lambda found: instruction(found[1], unit.elements), ir)
    library = Library(compile_object(ir, Target.host(), level=1))
    return library.function(code.name, None, *[ctypes.c_void_p] * len(code.parameters))
