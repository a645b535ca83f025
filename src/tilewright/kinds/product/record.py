"""What the manifest stage records about a product's inputs, for the later stages, the report and audits."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from tilewright.arithmetic.stacking import Stacking
from tilewright.arithmetic.systems import INT32, NumberSystem, number_system
from tilewright.formats.matrices.source import stored_shape
from tilewright.kinds.product.sources import OFFSET_KEYS
from tilewright.pipeline.step import JobStep
from tilewright.store.tensors import Store
from tilewright.store.tiled import AnyTensor, open_tiled

_OPTIONAL = ("other_dtype", "word", "undefined", "tiles", "segments", "entries")


@dataclass(frozen=True)
class StoredInput:
    """`shape` is NumPy's. `reduced` says that a value was changed to one that stands for it.

    `other_dtype` is the option under which a claim's words would have other values. `word` is the file's own
    integer type, and `undefined` the root of a matrix that marks a claim's undefined words. `tiles` is
    the index of a matrix that is stored in tiles, and `segments` that of one that is stored by its `entries`.
    """

    root: str
    shape: tuple[int, ...]
    reduced: bool = False
    magnitude: int = 0
    notes: tuple[str, ...] = ()
    other_dtype: str | None = None
    word: str | None = None
    undefined: str | None = None
    tiles: str | None = None
    segments: str | None = None
    entries: int | None = None

    @classmethod
    def from_entry(cls, entry: dict[str, Any]) -> Self:
        return cls(
            entry["digest"],
            tuple(entry.get("array_shape", entry["shape"])),
            entry.get("reduced", False),
            int(entry.get("magnitude", 0)),
            tuple(entry.get("notes", ())),
            *(entry.get(name) for name in _OPTIONAL),
        )

    def open(self, store: Store, memory: int) -> AnyTensor:
        return open_tiled(store, self.tiles, self.root, memory) if self.tiles else store.open(self.root)

    def entry(self, system: NumberSystem) -> dict[str, Any]:
        return {
            "digest": self.root,
            "shape": list(stored_shape(self.shape)),
            **({} if len(self.shape) == 2 else {"array_shape": list(self.shape)}),
            "reduced": self.reduced,
            "modulo_2_32": self.reduced and system == INT32,
            **({} if system.modulus else {"magnitude": str(self.magnitude)}),
            "notes": list(self.notes),
            **{name: getattr(self, name) for name in _OPTIONAL if getattr(self, name) is not None},
        }


@dataclass(frozen=True)
class Record:
    """manifest.json. `image` has the free choices of a foreign machine image."""

    system: NumberSystem
    inputs: dict[str, StoredInput]
    image: dict[str, int] | None

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Self:
        return cls(
            number_system(document.get("arithmetic"), document.get("modulus")),
            {
                key: StoredInput.from_entry(each)
                for key, each in document["inputs"].items()
                if "shape" in each
            },
            document.get("image"),
        )

    @classmethod
    def of(cls, step: JobStep[Any]) -> Self:
        return cls.from_document(step.read_json("manifest.json"))

    @property
    def stacking(self) -> Stacking:
        keys = ("matrix", "matrix") if "matrix" in self.inputs else ("left", "right")
        return Stacking.of(*(self.inputs[key].shape for key in keys))

    @property
    def product_shape(self) -> tuple[int, int, int]:
        """M, K and N of each product in the stack."""
        stacking = self.stacking
        return stacking.rows, stacking.depth, stacking.columns

    @property
    def is_sparse(self) -> bool:
        return any(stored.segments for stored in self.inputs.values())

    @property
    def has_offsets(self) -> bool:
        return any(key in self.inputs for key in OFFSET_KEYS)

    def result_roots(self, computed: dict[str, Any]) -> list[str]:
        """Those of the sums and of any requantized values, given gemm.json. A claim stands for the last."""
        claim = self.inputs.get("claimed")
        roots = (computed.get("output_root"), computed.get("requantized_root"), claim and claim.root)
        return [root for root in roots if root]

    def warnings(self) -> Iterator[str]:
        for key, stored in self.inputs.items():
            yield from (f"{key}: {note}" for note in stored.notes)
            if stored.reduced and self.system.wraps and key != "claimed":
                yield f"{key}: u{self.system.name} values were taken {self.system.wording}"
