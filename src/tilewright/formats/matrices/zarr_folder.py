"""zarr arrays and groups of them, in versions 2 and 3. Each is a folder."""

import base64
import struct
import warnings
from typing import Any

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.chunked import chunked_stream, import_extra, library_errors
from tilewright.formats.matrices.reading import Reading
from tilewright.formats.matrices.source import MatrixStream, is_zarr_folder
from tilewright.formats.matrices.sparse_groups import (
    MEMBERS,
    choose_matrix,
    is_sparse_group,
    part_notes,
    read_sparse_group,
)
from tilewright.urls.url import Url


def is_zarr(reading: Reading) -> bool:
    return is_zarr_folder(reading.path)


def read_zarr(reading: Reading) -> MatrixStream:
    zarr = import_extra("zarr", "zarr", reading)
    # Each chunk that is being decoded takes memory.
    reading.closing.enter_context(zarr.config.set({"async.concurrency": 1}))
    name, notes = reading.name, []
    with library_errors(name, "zarr"), warnings.catch_warnings(action="ignore"):
        # A store object, so that no path is taken for an address. Consolidated metadata may be out of date.
        if isinstance(reading.path, Url):
            objects = zarr.storage.ObjectStore(reading.path.client, read_only=True)
            store = zarr.storage.StorePath(objects, reading.path.key)
        else:
            store = zarr.storage.LocalStore(reading.path, read_only=True)
        array = zarr.open(store, mode="r")
        if isinstance(array, zarr.Group):
            root = zarr.open_group(store, mode="r", use_consolidated=False)
            members = {"/": root} | dict(root.members(max_depth=None))
            arrays = {
                key: each
                for key, each in members.items()
                if isinstance(each, zarr.Array) or is_sparse_group(each)
            }
            if (chosen := (reading.source.array or "").strip("/")) not in arrays:
                chosen = choose_matrix(reading, root, arrays)
            array, name = arrays[chosen], f"{name}, array {chosen!r}"
            if is_sparse_group(array):
                for part in filter(array.__contains__, MEMBERS):
                    _refuse_pickles(name, array[part])
                return read_sparse_group(reading, name, "zarr", array)
            notes = part_notes(chosen, members[chosen.rpartition("/")[0] or "/"])
        elif reading.source.array is not None:
            raise TilewrightError(f"{name}: is one zarr array, not a group of them. Remove `array`.")
        _refuse_pickles(name, array)
        attributes, fill = _attributes(array)
        return chunked_stream(
            reading, name, "zarr", array, array.chunks, attributes, default_fill=fill, notes=notes
        )


def _refuse_pickles(name: str, array: Any) -> None:
    if any("pickle" in repr(codec).lower() for codec in (*array.filters, *array.compressors)):
        raise TilewrightError(f"{name}: holds pickles, which are never loaded. Save an array of numbers.")


def _attributes(array: Any) -> tuple[dict[str, Any], int | None]:
    """With `_FillValue` as a number, wherever xarray has put it, and 0 if that may mark missing cells."""
    attributes = dict(array.attrs)
    if isinstance(fill := attributes.get("_FillValue"), str) and fill.endswith("="):
        attributes["_FillValue"] = struct.unpack("<d", base64.b64decode(fill))
    # In version 2 it is the array's own fill value. But zero is zarr's default, and may mark nothing.
    fill = array.fill_value if "_ARRAY_DIMENSIONS" in attributes and array.metadata.zarr_format == 2 else None
    if fill:
        attributes.setdefault("_FillValue", fill)
    return attributes, 0 if fill == 0 else None
