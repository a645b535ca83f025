"""NumPy's `.npy` and `.npz` files."""

import zipfile

from tilewright.errors import TilewrightError
from tilewright.formats.compression import open_plain
from tilewright.formats.matrices.dense import dense_stream, with_file_areas
from tilewright.formats.matrices.reading import Reading
from tilewright.formats.matrices.scipy_sparse import is_sparse, read_sparse
from tilewright.formats.matrices.source import MatrixStream
from tilewright.formats.npy import NPY_MAGIC, ZIP_MAGICS, open_archive, read_elements, read_npy_header


def is_npy(reading: Reading) -> bool:
    return reading.start.startswith(NPY_MAGIC)


def read_npy(reading: Reading) -> MatrixStream:
    stream = reading.closing.enter_context(reading.open())
    header = read_npy_header(stream, reading.name)
    matrix = dense_stream(reading, reading.name, header, read_elements(stream, reading.name, header))
    return with_file_areas(matrix, reading, reading.name, header, stream)


def is_npz(reading: Reading) -> bool:
    """Four bytes can start raw values by chance."""
    if not reading.start.startswith(ZIP_MAGICS):
        return False
    with open_plain(reading.path) as file:
        return not reading.may_be_raw or zipfile.is_zipfile(file)


def read_npz(reading: Reading) -> MatrixStream:
    archive = reading.closing.enter_context(open_archive(reading.path))
    if archive.members and not archive.arrays:
        raise TilewrightError(
            f"{reading.name}: is a zip archive with no .npy arrays in it. Unpack it, and name what is inside."
        )
    if is_sparse(archive) and reading.source.array is None:
        return read_sparse(reading, archive)
    chosen = reading.choose_array(archive.arrays)
    return dense_stream(reading, archive.name_of(chosen), *archive.read(chosen))
