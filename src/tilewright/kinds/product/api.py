"""`tilewright.multiply` and `tilewright.verify`: the commands of those names, for paths or arrays."""

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from tilewright.arithmetic.elements import OBJECT, Elements
from tilewright.arithmetic.systems import EXACT
from tilewright.arithmetic.validation import SystemValidator
from tilewright.errors import TilewrightError, describe_os_error
from tilewright.formats.matrices.export import export_pieces
from tilewright.formats.matrices.source import element_place
from tilewright.formats.numerals import MAX_DIGITS
from tilewright.formats.words import integer_array
from tilewright.gemm.matmul_inputs import as_array, is_sparse
from tilewright.kinds.product.direct import (
    CheckedProduct,
    multiply_in_memory,
    multiply_to_file,
    multiply_to_folder,
    plan_product,
    verify_claim,
)
from tilewright.kinds.product.ingest import OWN_CSV
from tilewright.kinds.product.settings import Multiplying, ProductJob
from tilewright.kinds.product.sources import MATRIX_KEYS, PARAMETER_KEYS
from tilewright.urls.url import Url, as_path

if TYPE_CHECKING:
    from tilewright.kinds.product.estimate import Estimate

FilePath = str | os.PathLike[str]
Answer = TypeVar("Answer")


def multiply(
    left: Any,
    right: Any,
    output: FilePath | None = None,
    *,
    arithmetic: str | None = None,
    modulus: int | str | None = None,
    check: str = "replay",
    sparse: bool = False,
    bias: Any = None,
    requantize: Mapping[str, Any] | None = None,
    export: str | Sequence[str] = (),
    words_per_line: int = 1,
    memory: int | str = "512MiB",
    threads: int | None = None,
) -> CheckedProduct:
    """Multiply exactly, within `memory`, and check the result separately.

    An input is a path, an array, or a description as in the config, in which `values` may hold an array:
    `{"values": x, "zero_point": 128}`. The suffix of `output` chooses its format. Without one, the result
    has the arrays `product` and, for a layer, `requantized`. With `export`, `output` is a folder.
    With `sparse`, or an `output` in .npz or .mtx, only entries are computed, and `product` is a SciPy array.
    """
    config = {"left": left, "right": right, "arithmetic": arithmetic, "modulus": modulus, "check": check}
    config |= {"result": "sparse" if sparse else None}
    config |= {"bias": bias, "requantize": requantize, "words_per_line": words_per_line, "memory": memory}
    return compute(config, output, export, threads, ProductJob)


def compute(
    config: dict[str, Any],
    output: FilePath | None,
    export: str | Sequence[str],
    threads: int | None,
    kind: type[Multiplying],
) -> CheckedProduct:
    if export:
        folder = None if output is None else as_path(output)
        return _call(
            config | {"export": export}, lambda saved: multiply_to_folder(saved, folder, threads, kind)
        )
    if output is None:
        return _call(config, lambda saved: multiply_in_memory(saved, threads, kind))
    return _call(config, lambda saved: multiply_to_file(saved, as_path(output), threads, kind))


def verify(
    left: Any,
    right: Any,
    claimed: Any,
    *,
    arithmetic: str | None = None,
    modulus: int | str | None = None,
    check: str = "replay",
    sparse: bool = False,
    bias: Any = None,
    requantize: Mapping[str, Any] | None = None,
    words_per_line: int = 1,
    diff: FilePath | None = None,
    memory: int | str = "512MiB",
    threads: int | None = None,
) -> CheckedProduct:
    """Check someone else's product. Inputs are as for `multiply`, and `diff` gets claimed − expected.

    A wrong claim is an answer, not an error: the result is false, and has a `diagnosis` and a `message`.
    """
    config = {"left": left, "right": right, "arithmetic": arithmetic, "modulus": modulus, "check": check}
    config |= {"result": "sparse" if sparse else None}
    config |= {"claimed": claimed, "bias": bias, "requantize": requantize, "memory": memory}
    config |= {"words_per_line": words_per_line}
    path = None if diff is None else as_path(diff)
    return _call(config, lambda saved: verify_claim(saved, path, threads))


def plan(
    left: Any,
    right: Any,
    output: FilePath | None = None,
    *,
    arithmetic: str | None = None,
    modulus: int | str | None = None,
    check: str = "replay",
    sparse: bool = False,
    bias: Any = None,
    requantize: Mapping[str, Any] | None = None,
    export: str | Sequence[str] = (),
    words_per_line: int = 1,
    memory: int | str = "512MiB",
    threads: int | None = None,
    shards: int | str = 1,
) -> "Estimate":
    """What `multiply`, or a job in so many `shards`, would cost. Of a large file it reads only the header."""
    config = {"left": left, "right": right, "arithmetic": arithmetic, "modulus": modulus, "check": check}
    config |= {"result": "sparse" if sparse else None}
    config |= {"bias": bias, "requantize": requantize, "words_per_line": words_per_line, "memory": memory}
    config |= {"export": export, "shards": shards}
    return _call(
        config, lambda saved: plan_product(saved, None if output is None else as_path(output), threads)
    )


def _call(config: dict[str, Any], run: Callable[[dict[str, Any]], Answer]) -> Answer:
    """Arrays become files named after their arguments, so that they take the same road as any input."""
    try:
        with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
            try:
                answer = run({key: _as_config(value, Path(folder), key) for key, value in config.items()})
            except TilewrightError as error:
                error.args = (str(error).replace(folder + os.sep, ""),)
                raise
    except OSError as error:
        raise TilewrightError(describe_os_error(error, Path.cwd())) from None
    if isinstance(answer, CheckedProduct) and answer.message:
        return replace(answer, message=answer.message.replace(folder + os.sep, ""))
    return answer


def _as_config(value: Any, folder: Path, key: str) -> Any:
    """A setting as a config file would give it."""
    is_input = key in (*MATRIX_KEYS, *PARAMETER_KEYS)
    if isinstance(value, Mapping) and not is_sparse(value):
        saved = _saved(value["values"], folder / key) if is_input and "values" in value else {}
        others = (name for name in value if not (saved and name == "values"))
        return saved | {name: _as_config(value[name], folder, f"{key}.{name}") for name in others}
    if isinstance(value, os.PathLike):
        return str(value) if isinstance(value, Url) else os.fspath(value)
    if value is None or isinstance(value, str):
        return value
    # The product of two vectors is one number, so a claim may be too.
    if key in MATRIX_KEYS or (is_input and as_array(value, key).ndim):
        return _saved(value, folder / key)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_as_config(item, folder, f"{key}.") for item in value]
    return np.dtype(value).name if isinstance(value, np.dtype | type) else value


def _saved(given: Any, path: Path) -> dict[str, Any]:
    """Write an array, and describe its file."""
    array, source = as_array(given, path.name), {"path": str(path)}
    with path.open("wb") as file:
        if is_sparse(array):
            import_module("scipy.sparse").save_npz(file, array.tocoo(), compressed=False)
        elif array.dtype != object:
            np.save(file, array)
        elif (integers := _integers(array, path.name)).dtype != OBJECT:
            np.save(file, integers)
        else:
            file.writelines(export_pieces("csv", array.shape, integers.dtype, [integers]))
            return source | OWN_CSV | {"shape": list(array.shape or (1, 1))}
    return source


def _integers(array: Elements, name: str) -> Elements:
    """Python's numbers, unchanged, as int64 if they fit. The reader applies the number system."""

    def place(index: int) -> str:
        return f"{name}, {element_place(*map(int, np.unravel_index(index, array.shape)))}"

    integers = SystemValidator(EXACT).whole_numbers(array, place).ravel()
    if (is_too_long := abs(integers) >= 10**MAX_DIGITS).any():
        raise TilewrightError(
            f"{place(int(is_too_long.argmax()))}: has over {MAX_DIGITS:,} digits, the limit for a number. "
            "Reduce it first."
        )
    return integer_array(integers.tolist()).reshape(array.shape)
