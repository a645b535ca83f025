"""Datasets of HDF5 files, which netCDF-4, MATLAB 7.3, JLD2 and some Octave files are too."""

import re
from pathlib import PurePosixPath
from typing import Any

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.cf import text_of
from tilewright.formats.matrices.chunked import chunk_fits, chunked_stream, import_extra, library_errors
from tilewright.formats.matrices.reading import Reading
from tilewright.formats.matrices.source import MatrixStream
from tilewright.formats.matrices.sparse_groups import (
    MEMBERS,
    choose_matrix,
    is_sparse_group,
    part_notes,
    read_sparse_group,
)
from tilewright.urls.url import Url

_MAGIC = b"\x89HDF\r\n\x1a\n"
# A block of the user's own may come first.
_MAGIC_PLACES = (0, *(512 << power for power in range(7)))
_JULIA_HEADERS = (b"HDF5-based Julia Data Format", b"Julia data file (HDF5)")
_MATLAB_NUMBERS = re.compile(r"double|single|logical|u?int\d+")
# Marks a group that is a variable, with the members `type` and `value`.
_OCTAVE_VARIABLE = "OCTAVE_NEW_FORMAT"
_OCTAVE_NUMBERS = re.compile(r"(bool |float |u?int\d+ )?(matrix|scalar)|bool")
_IN_OTHER_FILES = (
    "keeps its values in other files, where a change would go unnoticed. "
    "Name the file that holds them, or copy them into this one."
)


def is_hdf5(reading: Reading) -> bool:
    return any(reading.start.startswith(_MAGIC, place) for place in _MAGIC_PLACES)


def read_hdf5(reading: Reading) -> MatrixStream:
    h5py = import_extra("h5py", "hdf5", reading)
    with library_errors(reading.name, "HDF5"):
        place: object = reading.path
        if isinstance(place, Url):
            place = reading.closing.enter_context(place.open("rb"))
        # Each chunk is read once, so a cache would only take memory.
        file = reading.closing.enter_context(h5py.File(place, "r", rdcc_nbytes=0, locking="best-effort"))
        chosen, links = reading.source.array, []
        if chosen is None or not (_leaves_file(file, chosen) or _is_array(file.get(chosen))):
            links = _external_links(file)
            arrays = _arrays(file)
            chosen = choose_matrix(reading, file, arrays) if arrays else reading.choose_array(links)
        name = f"{reading.name}, array {chosen!r}"
        doubt = (
            f"{chosen!r} was read, not what the file links to in other files; if that is right, set `array`"
        )
        notes = [doubt] if links else []
        is_octave = not _leaves_file(file, chosen) and _OCTAVE_VARIABLE in file[chosen].attrs
        path = f"{chosen}/value" if is_octave else chosen
        dataset = _own(name, file, path)
        if is_sparse_group(dataset):
            for member in MEMBERS:
                _own(name, dataset, member)
            return read_sparse_group(reading, name, "HDF5", dataset, notes)
        is_variable = _check_class(name, dataset)
        is_empty = "MATLAB_empty" in dataset.attrs or "OCTAVE_EMPTY_MATRIX" in dataset.parent.attrs
        if dataset.shape is None or is_empty:
            raise TilewrightError(f"{name}: is empty. Give at least one row and one column.")
        chunks = dataset.chunks
        is_filtered = dataset.id.get_create_plist().get_nfilters() > 0
        if chunks and not is_filtered and not chunk_fits(reading, chunks, dataset.dtype):
            chunks = None  # The library reads a part of such a chunk without loading the rest.
        column_major = is_variable or reading.start.startswith(_JULIA_HEADERS)
        fill = (dataset.fillvalue or None) if "_NCProperties" in file.attrs else None
        return chunked_stream(
            reading,
            name,
            "HDF5",
            dataset,
            chunks,
            dataset.attrs,
            column_major=column_major,
            default_fill=fill,
            notes=notes + part_notes(chosen, dataset.parent),
        )


def _own(name: str, group: Any, path: str) -> Any:
    """What a path leads to, if anything, unless its values lie in other files."""
    if not _leaves_file(group, path):
        item = group.get(path)
        if not (hasattr(item, "shape") and (item.is_virtual or item.external)):
            return item
    raise TilewrightError(f"{name}: {_IN_OTHER_FILES}")


def _is_array(item: Any) -> bool:
    """A dataset other than netCDF's stand-in for a dimension, or a group that is a variable or a matrix."""
    if hasattr(item, "shape"):
        return not text_of(item.attrs.get("NAME")).startswith("This is a netCDF dimension")
    return item is not None and (_OCTAVE_VARIABLE in item.attrs or is_sparse_group(item))


def _arrays(file: Any) -> dict[str, Any]:
    """Without the members of variables, and the groups in which MATLAB keeps the parts of its objects."""
    found = {}

    def visit(name: str, item: Any) -> None:
        if _is_array(item) and not _is_array(item.parent) and not name.startswith(("#refs#", "#subsystem#")):
            found[name] = item

    file.visititems(visit)
    return {"/": file} if is_sparse_group(file) else found


def _external_links(file: Any) -> list[str]:
    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    return [name for name, link in links.items() if hasattr(link, "filename")]


def _leaves_file(group: Any, path: str) -> bool:
    """Whether a path crosses an external link, even one that is broken or that leads back to this file."""
    item = group.file if path.startswith("/") else group
    for part in PurePosixPath(path.lstrip("/")).parts:
        link: Any = item.get(part, getlink=True) if hasattr(item, "get") else None
        if hasattr(link, "filename") or (hasattr(link, "path") and _leaves_file(item, link.path)):
            return True
        item = link and item.get(part)
    return False


def _check_class(name: str, item: Any) -> bool:
    """Whether it belongs to a variable of MATLAB or Octave, which must then be a full array of numbers."""
    owners = [item, item.parent, item.parent.parent]
    if any("MATLAB_sparse" in owner.attrs for owner in owners):
        raise TilewrightError(
            f"{name}: is only a part of a sparse matrix. Set `array` to its variable's name."
        )
    if "MATLAB_class" in item.attrs:
        writer, kind, numbers = "MATLAB", text_of(item.attrs["MATLAB_class"]), _MATLAB_NUMBERS
    elif variables := [owner for owner in owners if _OCTAVE_VARIABLE in owner.attrs]:
        writer, kind, numbers = "Octave", text_of(variables[0]["type"][()]), _OCTAVE_NUMBERS
    else:
        return False
    if not numbers.fullmatch(kind):
        raise TilewrightError(f"{name}: has the {writer} class {kind[:40]!r}. Save a full matrix of numbers.")
    return True
