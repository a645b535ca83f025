"""The product to be checked, and the memory and threads that the check may use."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from blake3 import blake3

from tilewright.arithmetic.layer import Layer
from tilewright.errors import TilewrightError
from tilewright.store.expression import Expression
from tilewright.store.tensors import Tensor
from tilewright.store.tiled import AnyTensor, TiledTensor

Method = Literal["replay", "probabilistic"]


@dataclass(frozen=True)
class Resources:
    """`scratch` is the folder for anonymous temporary files, which vanish when the process ends."""

    memory: int
    threads: int
    scratch: Path


@dataclass(frozen=True)
class Subject:
    """An expression and its alleged value: the sums, and any requantized values.

    When the last of these is someone's claim, `claim_name` is what messages call it. `reduced` names the
    inputs that were unsigned words too large for the signed ones: left, right, left_zero, right_zero or bias.
    `other_dtype`, such as uint24, is the other way in which the claim's words could have been read.
    `undefined` has 1 for each word of the claim that has undefined bits.
    """

    expression: Expression
    sums: AnyTensor
    requantized: AnyTensor | None = None
    method: Method = "replay"
    claim_name: str | None = None
    reduced: frozenset[str] = frozenset()
    other_dtype: str | None = None
    undefined: Tensor | None = None

    def __post_init__(self) -> None:
        if bool(self.requantized) != bool(self.layer.requantize):
            raise ValueError("requantized values go with a layer that requantizes")
        if not (self._has_right_shape(self.result) or self.has_transposed_shape):
            raise self.shape_error()

    @property
    def layer(self) -> Layer:
        return self.expression.layer or Layer()

    @property
    def result(self) -> AnyTensor:
        return self.requantized or self.sums

    @property
    def shape(self) -> tuple[int, int]:
        """Positions count the rows of a stack's matrices one below another."""
        return self.expression.stacking.stacked_shape

    @property
    def is_tiled(self) -> bool:
        return isinstance(self.sums, TiledTensor)

    @property
    def tensors(self) -> tuple[AnyTensor, ...]:
        tensors = self.expression.left, self.expression.right, self.sums, self.requantized, self.undefined
        return tuple(tensor for tensor in tensors if tensor)

    @cached_property
    def digest(self) -> bytes:
        """A digest of the results and of every input that decides whether the sums are right."""
        layer, stacking = self.layer, self.expression.stacking
        parameters = [
            np.ascontiguousarray(each.values) for each in (layer.left_zero, layer.right_zero, layer.bias)
        ]
        facts = [
            self.expression.system.name,
            [tensor.root for tensor in self.tensors],
            [stacking.left_stack, stacking.right_stack],
            [
                [each.dtype.str, *each.shape[1:], blake3(each.data.cast("B")).hexdigest()]
                for each in parameters
            ],
        ]
        return blake3(json.dumps(facts).encode()).digest()

    @property
    def identity(self) -> list[str]:
        """What a saved verdict must match to be reused."""
        return [self.method, self.digest.hex()]

    @property
    def has_transposed_shape(self) -> bool:
        stacking = self.expression.stacking
        return (
            self.claim_name is not None
            and not self._has_right_shape(self.result)
            and self.result.shape == (stacking.count * stacking.columns, stacking.rows)
        )

    def shape_error(self) -> TilewrightError:
        stacking = self.expression.stacking
        place = f"{self.claim_name}: " if self.claim_name else ""
        found, expected = ("×".join(map(str, shape)) for shape in (self.result.shape, self.shape))
        return TilewrightError(
            f"{place}A {stacking.rows}×{stacking.depth} matrix times a {stacking.depth}×{stacking.columns} "
            f"matrix cannot be {found}; the product is {expected}. "
            "Check the files' order, and whether one is transposed."
        )

    def _has_right_shape(self, tensor: AnyTensor) -> bool:
        return tensor.shape in (self.shape, self.expression.stacking.stored_shape)
