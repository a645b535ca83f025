"""The part of `jit` that needs Numba: from a Python function to object code that stands alone."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import count
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.extending import intrinsic, register_jitable
from numba.np.arrayobj import populate_array

from tilewright.native.llvm import Target, compile_object

types: Any = numba.types

# Without its runtime and its wrappers for Python, Numba's code calls nothing of Numba's.
_OPTIONS = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
_WORDS = types.CPointer(types.int64)


def compile_function(
    function: Callable[..., int], arguments: tuple[Any, ...], inner: Iterable[Callable[..., Any]], entry: str
) -> bytes:
    """Object code whose `entry` takes pointers to the result, to an exception and to the arguments' words.

    As all of Numba's functions do, it returns 0 unless it raised an exception.
    """
    with _without_debugging_switches():
        for each in (*inner, function):
            _register(each)
        unpack = _unpacker(types.Tuple([numba.typeof(argument) for argument in arguments]))
        compiled: Any = numba.njit(types.int64(_WORDS), **_OPTIONS)(lambda words: function(*unpack(words)))
    [(signature, result)] = compiled.overloads.items()
    module = llvm.parse_assembly(compiled.inspect_llvm(signature))
    module.get_function(result.fndesc.mangled_name).name = entry
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != entry and not symbol.name.startswith("llvm."):
            symbol.linkage = "internal"
    return compile_object(str(module), Target.host(), level=2)


@contextmanager
def _without_debugging_switches() -> Iterator[None]:
    """A user may have set these for code of their own."""
    config: Any = numba.config
    previous = config.DISABLE_JIT, config.BOUNDSCHECK
    config.DISABLE_JIT, config.BOUNDSCHECK = False, None
    try:
        yield
    finally:
        config.DISABLE_JIT, config.BOUNDSCHECK = previous


@cache
def _register(function: Callable[..., Any]) -> None:
    register_jitable(**_OPTIONS)(function)


def _unpacker(arguments: Any) -> Any:
    """A compiled function that builds a tuple of these types from a pointer to its words."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        words = (builder.load(builder.gep(values[0], [context.get_constant(types.intp, n)])) for n in count())

        def build(kind: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                return context.make_tuple(builder, kind, [build(member) for member in kind])
            return _array(context, builder, kind, words) if isinstance(kind, types.Array) else next(words)

        return build(arguments)

    return intrinsic(lambda typing, words: (arguments(_WORDS), generate))


def _array(context: Any, builder: Any, kind: Any, words: Iterator[Any]) -> Any:
    array = context.make_array(kind)(context, builder)
    data = builder.inttoptr(next(words), array.data.type)
    shape = [next(words) for _ in range(kind.ndim)]
    strides = [context.get_constant(types.intp, context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()
