"""Each use of Numba's internals, so that a new Numba fails here and not in a user's run."""

from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm
import numba
import numpy as np
import pytest

from tilewright.native import jit, jit_compiler
from tilewright.native.llvm import Library


class Place(NamedTuple):
    plane: int
    row: int


def pick(cube, place, column):
    if column < 0:
        raise ValueError
    cube[0, 0, 0] = cube.shape[0] * 100 + cube.shape[1] * 10 + cube.shape[2]
    return cube[place.plane, place.row, column] + cube.itemsize * 1000 + 1 // cube[0, 0, 1]


def cube():
    values = np.arange(24, dtype=np.int16).reshape(2, 3, 4)
    values[0, 0, 1] = 0  # Under NumPy's error model, dividing by it gives 0 and raises nothing.
    return values


@pytest.fixture(scope="module")
def compiled():
    """`pick`, compiled past the cache while a user's debugging switches are on, and its IR."""
    texts, compile_object = [], jit_compiler.compile_object

    def keep_text(text, *arguments, **options):
        texts.append(text)
        return compile_object(text, *arguments, **options)

    function = jit.Compiled(pick)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit, "load_or_compile", lambda recipe, build: Library(build()))
        patch.setattr(jit_compiler, "compile_object", keep_text)
        patch.setattr(numba.config, "DISABLE_JIT", True)
        patch.setattr(numba.config, "BOUNDSCHECK", True)
        function.load(cube(), Place(0, 0), 0)
        assert numba.config.DISABLE_JIT is numba.config.BOUNDSCHECK is True
    return function, texts[0]


def test_arrays_and_named_tuples_are_rebuilt_from_their_words(compiled):
    values = cube()
    assert compiled[0](values, Place(1, 2), 3) == 23 + 2000
    assert values[0, 0, 0] == 234


def test_the_calling_convention_reports_an_exception(compiled):
    with pytest.raises(RuntimeError, match="pick raised an exception"):
        compiled[0](cube(), Place(0, 0), -1)


def test_bounds_are_not_checked(compiled):
    assert compiled[0](cube(), Place(0, 0), 7) == 7 + 2000


def test_the_code_exports_one_function_and_needs_nothing_of_numba_or_python(compiled):
    module = llvm.parse_assembly(compiled[1])
    symbols = [
        each for each in (*module.functions, *module.global_variables) if each.linkage.name != "internal"
    ]
    assert [each.name for each in symbols if not each.name.startswith("llvm.")] == ["entry"]


def test_the_file_that_keys_the_cache_states_the_version():
    assert numba.__version__ in Path(numba.__file__).with_name("_version.py").read_text()
