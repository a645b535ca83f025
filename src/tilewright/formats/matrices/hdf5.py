"""Datasets of HDF5 files, which netCDF-4 and MATLAB 7.3 files are too."""

from dataclasses import replace

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.chunked import chunk_fits, chunked_stream, import_extra, library_errors
from tilewright.formats.matrices.reading import Reading
from tilewright.formats.matrices.source import MatrixStream

_MAGIC = b"\x89HDF\r\n\x1a\n"
# A block of the user's own may come first.
_MAGIC_PLACES = (0, *(512 << power for power in range(7)))
_PACKING = ("scale_factor", "add_offset")


def is_hdf5(reading: Reading) -> bool:
    return any(reading.start.startswith(_MAGIC, place) for place in _MAGIC_PLACES)


def read_hdf5(reading: Reading) -> MatrixStream:
    h5py = import_extra("h5py", "hdf5", reading)
    with library_errors(reading.name, "HDF5"):
        # Each chunk is read once, so a cache would only take memory.
        file = reading.closing.enter_context(
            h5py.File(reading.path, "r", rdcc_nbytes=0, locking="best-effort")
        )
        chosen = reading.source.array
        if chosen is None or not isinstance(file.get(chosen), h5py.Dataset):
            names: list[str] = []
            file.visititems(lambda name, item: names.append(name) if isinstance(item, h5py.Dataset) else None)
            chosen = reading.choose_array(names)
        dataset, name = file[chosen], f"{reading.name}, array {chosen!r}"
        if dataset.file != file or dataset.is_virtual or dataset.external:
            raise TilewrightError(
                f"{name}: keeps its values in other files, where a change would go unnoticed. "
                "Name the file that holds them, or copy them into this one."
            )
        if dataset.shape is None or "MATLAB_empty" in dataset.attrs:
            raise TilewrightError(f"{name}: is empty. Give at least one row and one column.")
        chunks = dataset.chunks
        is_filtered = dataset.id.get_create_plist().get_nfilters() > 0
        if chunks and not is_filtered and not chunk_fits(reading, chunks, dataset.dtype):
            chunks = None  # The library reads a part of such a chunk without loading the rest.
        stream = chunked_stream(
            reading, name, "HDF5", dataset, chunks, column_major="MATLAB_class" in dataset.attrs
        )
        return replace(
            stream, notes=[f"its {key} was not applied" for key in _PACKING if key in dataset.attrs]
        )
