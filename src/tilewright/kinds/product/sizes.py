"""Which products are large enough to be tiled, and to have every pass of a stage spread over shards."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilewright.formats.matrices.source import MatrixSource
from tilewright.formats.units import MIB
from tilewright.kinds.product.sources import OPERAND_KEYS

if TYPE_CHECKING:
    from tilewright.arithmetic.systems import NumberSystem

LARGE_ELEMENTS = 1 << 22

_LARGE_FILE_BYTES = 16 * MIB
# About five minutes of int32 on eight cores. It is fixed, as all the hosts of a run must agree.
_SHARD_MULTIPLY_ADDS = 10**14
_REPLAY_EFFORT = 2  # In the time of one of gemm's multiply-adds.
_ELEMENT_EFFORT = 500  # Likewise, for all that is done to one element of an operand or the result.
_MOST_SHARDS = 4096
_SPARSE_SHARD_BYTES = 1024 * MIB


def is_large(left: Sequence[int], right: Sequence[int]) -> bool:
    return max(prod(left), prod(right), prod(left[:-1]) * right[-1]) > LARGE_ELEMENTS


def has_large_input(sources: Mapping[str, Any], paths: Mapping[str, Path]) -> bool:
    """Without opening a file. A folder may hold anything, as may a file that is still to be made."""
    return any(
        prod(source.get("shape", ())) > _LARGE_FILE_BYTES
        if "fill" in source
        else key not in paths or not paths[key].is_file() or paths[key].stat().st_size > _LARGE_FILE_BYTES
        for key, source in sources.items()
        if isinstance(source, dict)
    )


def may_be_large(sources: Mapping[str, Any], paths: Mapping[str, Path]) -> bool:
    """By the operands' headers too, which takes NumPy."""
    from tilewright.formats.matrices.matrix import peek_shape

    if has_large_input(sources, paths):
        return True
    left, right = (peek_shape(source) or (1,) for source in operand_sources(sources, paths))
    return is_large(left, right)


def check_operand_headers(sources: Mapping[str, Any], paths: Mapping[str, Path]) -> None:
    from tilewright.formats.matrices.matrix import read_header

    for key in OPERAND_KEYS:
        if key in paths and paths[key].exists() and has_large_input({key: sources[key]}, paths):
            with suppress(OSError):  # Hashing names that better.
                read_header(MatrixSource(str(paths[key]), **sources[key]))


def is_gram(left: MatrixSource, right: MatrixSource) -> bool:
    return left == replace(right, transpose=not right.transpose)


def suggested_shards(
    sources: Mapping[str, Any], paths: Mapping[str, Path], system: "NumberSystem", method: str
) -> int:
    """1 where the operands' headers do not tell their shapes."""
    from tilewright.formats.matrices.matrix import peek_shape

    operands = operand_sources(sources, paths)
    left, right = (peek_shape(source) or (1,) for source in operands)
    volume = max(prod(left) * right[-1] if len(right) > 1 else 0, prod(right) * prod(left[-2:-1]))
    work = volume // (1 + is_gram(*operands)) + volume * _REPLAY_EFFORT * (method == "replay")
    # A thin product is mostly reading and writing.
    work = max(work, _ELEMENT_EFFORT * (prod(left) + prod(right) + volume // left[-1]))
    words = system.dtype.itemsize // 4 if system.dtype else 2
    return max(1, min(_MOST_SHARDS, words**2 * work // _SHARD_MULTIPLY_ADDS))


def suggested_sparse_shards(paths: Mapping[str, Path]) -> int:
    """No header tells how many terms there are, so the operands' files stand for the work."""
    size = sum(paths[key].stat().st_size for key in OPERAND_KEYS if key in paths and paths[key].is_file())
    return max(1, min(_MOST_SHARDS, size // _SPARSE_SHARD_BYTES))


def operand_sources(sources: Mapping[str, Any], paths: Mapping[str, Path]) -> list[MatrixSource]:
    return [MatrixSource(str(paths[key]) if key in paths else None, **sources[key]) for key in OPERAND_KEYS]
