"""MFENX Local v2 machine images: deriving one from its five free choices, and importing a foreign one."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from blake3 import blake3

from tilewright.errors import TilewrightError
from tilewright.formats.compression import read_input
from tilewright.formats.text import parse_json
from tilewright.formats.units import MIB
from tilewright.gemm.mfenx.certificate import derive_certificate
from tilewright.store.expression import Expression
from tilewright.store.manifest import compact_json, matrix_type
from tilewright.store.tensors import Store, Tensor

_MAX_FILE_BYTES = 4 * MIB
_SCHEMA_VERSION = 3
_NEGATIVE_NUMBER = re.compile(r"[:,\[]\s*-")  # Parsing would hide the sign of -0.
_REMEDY = "Compile the image again, or give its matrices as `left` and `right`."

Choice = TypeVar("Choice", int, str)


@dataclass(frozen=True)
class ImportedImage:
    """The free choices of a valid image. The tensors are in the foreign store."""

    left: Tensor
    right: Tensor
    memory: int
    io_bytes: int
    lanes: int


def derive_image(left: Tensor, right: Tensor, memory: int, io_bytes: int, lanes: int) -> dict[str, Any]:
    """The one image that these choices allow, with its members in schema order."""
    certificate = derive_certificate(left, right, memory, io_bytes, lanes)
    output_type = matrix_type(left.shape[0], right.shape[1])
    program = {
        "version": 1,
        "name": "manifest-backed-i32-gemm",
        "instructions": [
            {"id": 0, "ty": matrix_type(*left.shape), "operation": {"op": "input", "name": "left"}},
            {"id": 1, "ty": matrix_type(*right.shape), "operation": {"op": "input", "name": "right"}},
            {"id": 2, "ty": output_type, "operation": {"op": "mat_mul", "lhs": 0, "rhs": 1}},
        ],
        "outputs": [2],
    }
    return {
        "schema_version": _SCHEMA_VERSION,
        "isa_version": 6,
        "machine_class": "software_defined_local_supercomputer_v2",
        "backend": "rarecomp_mfenx_local_cpu_lane_engine",
        "execution_dataflow": "contiguous_right_panels_v2",
        "program_digest": blake3(compact_json(program)).hexdigest(),
        "program": program,
        "inputs": {"left": left.handle(), "right": right.handle()},
        "instructions": [
            {
                "opcode": "streamed_i32_gemm",
                "left": left.handle(),
                "right": right.handle(),
                "output_type": output_type,
            }
        ],
        "schedule": {
            "schema_version": 1,
            "instruction_index": 0,
            "policy": "deterministic_striped_v1",
            "lanes": lanes,
            "piece_count": certificate["piece_count"],
        },
        "resource_certificate": certificate,
        "verification": "exact_replay",
    }


def image_bytes(image: dict[str, Any]) -> bytes:
    """The pretty form in which upstream writes images and handles: it has no final newline."""
    return json.dumps(image, indent=2).encode()


def import_image(path: Path, foreign: Store) -> ImportedImage:
    """Derive the image again from its choices, require equality, and check every chunk of its inputs."""
    image = _parse(path)
    version = _choice(path, image, "schema_version", int)
    if version != _SCHEMA_VERSION:
        raise TilewrightError(f"{path}: has schema_version {version}, and only 3 can be run. {_REMEDY}")
    left, right = (
        _open_foreign(path, foreign, _choice(path, image, f"inputs.{side}.manifest_digest", str))
        for side in ("left", "right")
    )
    memory, io_bytes, lanes = (
        _choice(path, image, f"resource_certificate.{name}", int)
        for name in ("max_managed_bytes", "max_io_bytes", "lanes")
    )
    try:
        Expression.of(left, right)  # Refuses shapes that have no product.
        derived = derive_image(left, right, memory, io_bytes, lanes)
    except TilewrightError as error:
        raise TilewrightError(f"{path}: is not a valid image. {error}") from None
    if difference := _first_difference(image, derived, "$"):
        raise TilewrightError(f"{path}: {difference}. {_REMEDY}")
    for tensor in (left, right):
        buffer = memoryview(bytearray(tensor.chunk_bytes))
        for index, digest in enumerate(tensor.chunk_digests):
            _refuse_links(foreign.chunk_path(digest))
            tensor.read_chunk(index, buffer)
    return ImportedImage(left, right, memory, io_bytes, lanes)


def _parse(path: Path) -> Any:
    try:
        text = read_input(path, _MAX_FILE_BYTES).decode()
    except UnicodeDecodeError as error:
        raise TilewrightError(f"{path}, byte {error.start}: is not UTF-8. {_REMEDY}") from None
    image = parse_json(text, str(path))
    if _NEGATIVE_NUMBER.search(text):
        raise TilewrightError(f"{path}: holds a negative number, which no image may. {_REMEDY}")
    return image


def _choice(path: Path, image: Any, place: str, kind: type[Choice]) -> Choice:
    value = image
    for name in place.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    if type(value) is not kind:
        wanted = "a whole number" if kind is int else "a string"
        raise TilewrightError(f"{path}: $.{place} is missing or is not {wanted}. {_REMEDY}")
    return value


def _open_foreign(path: Path, foreign: Store, root: str) -> Tensor:
    if not re.fullmatch("[0-9a-f]{64}", root):
        raise TilewrightError(f"{path}: {root[:80]!r} is not 64 lowercase hexadecimal digits. {_REMEDY}")
    manifest = foreign.manifest_path(root)
    _refuse_links(manifest)
    if not manifest.is_file():
        raise TilewrightError(f"{manifest}: is missing, and {path} names it. Give that image's own `store`.")
    if manifest.stat().st_size > _MAX_FILE_BYTES:
        raise TilewrightError(f"{manifest}: is over 4 MiB, the limit for an image's manifests. {_REMEDY}")
    return foreign.open(root)


def _refuse_links(file: Path) -> None:
    """The file, the two folders above it and the store itself."""
    for path in (file, *file.parents[:3]):
        if path.is_symlink():
            raise TilewrightError(
                f"{path}: is a symbolic link, which an image's store may not have. Copy it."
            )


def _first_difference(found: Any, derived: Any, place: str) -> str | None:
    """Stricter than `==`, to which 3.0 is 3 and true is 1."""
    if type(found) is type(derived) is list:
        found, derived = dict(enumerate(found)), dict(enumerate(derived))
    elif type(found) is not type(derived) or (type(found) is not dict and found != derived):
        return f"{place} is {json.dumps(found)[:80]}, but must be {json.dumps(derived)[:80]}"
    if type(found) is dict:
        for name in {**derived, **found}:
            inner = f"{place}[{name}]" if type(name) is int else f"{place}.{name[:80]}"
            if name not in found:
                return f"{inner} is missing"
            if name not in derived:
                return f"{inner} is not part of an image"
            if difference := _first_difference(found[name], derived[name], inner):
                return difference
    return None
