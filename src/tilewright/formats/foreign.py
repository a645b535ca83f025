"""Kinds of file that are not read, told by their first bytes, so that none passes for a table."""

import re
from typing import NamedTuple

START_BYTES = 1 << 16

_UNPACK = "Unpack it, and name the file inside"
_RECOMPRESS = "Decompress it; only gzip and zstd are undone"
_AS_CSV = "Save it as CSV"
_AS_HEX = "Save its words in `$readmemh` form, in a .hex file"
_AS_MARKET = "Convert it to Matrix Market"
_OFFICE = rb"(?s)PK\x03\x04.{26}(\[Content_Types\]|_rels/|docProps/|xl/|mimetypeapplication/vnd\.oasis)"
_HARWELL_BOEING = rb".*\n[ \d]+\r?\n(?i:[rcpiq][suhzr][ae]) +[ \d]+\r?\n *\(\d*I\d+\) *\(\d*I\d+\)"
_OCTAVE = rb"(#.*\n)*# name: .*\n# type: (?!(bool |float )?(matrix|scalar)\r?\n)"
_IMAGE_SIZE = rb"\s+(#.*\n)*(?![01] [01]\s)\d+ [1-9]\d*\r?\n"
_SMS = rb"(?i)(\xef\xbb\xbf)?([%#].*\n|\s)*\d+[ \t]+\d+[ \t]+[MIRP]\s+\d+[ \t]+\d+[ \t]+[-+]?\d"


class ForeignKind(NamedTuple):
    name: str
    remedy: str = ""


# Each must be too long to turn up by chance, since compressed raw values are held against them too.
_KINDS: tuple[tuple[bytes, *tuple[str, ...]], ...] = (
    (rb"(?s).{257}ustar[\0 ]", "a tar archive", _UNPACK),
    (rb"7z\xbc\xaf\x27\x1c", "a 7-Zip archive", _UNPACK),
    (rb"Rar!\x1a\x07", "a RAR archive", _UNPACK),
    (rb"BZh[1-9]1AY&SY", "compressed with bzip2", _RECOMPRESS),
    (rb"\xfd7zXZ\0", "compressed with xz", _RECOMPRESS),
    (rb"\x04\x22\x4d\x18[\x40-\x7f]", "compressed with LZ4", _RECOMPRESS),
    (rb"\x1f\x8b\x08[\0\x08]|\x28\xb5\x2f\xfd", "compressed twice", "Decompress it once"),
    (rb"\xd0\xcf\x11\xe0\xa1\xb1", "an Excel or other Office file", _AS_CSV),
    (_OFFICE, "a spreadsheet or other Office file", _AS_CSV),
    (rb"(?s)PK\x03\x04.{26}[^\0]{0,200}data\.pkl", "a PyTorch pickle, which is never loaded"),
    (rb"PAR1\x15", "a Parquet file"),
    (rb"ARROW1\0", "an Arrow or Feather file"),
    (rb"SQLite format 3\0", "an SQLite database"),
    (rb"CDF[\x01\x02\x05]\0", "a classic netCDF file"),
    (rb"(RD[XA][23]\n)?X\n\0\0\0[\x02\x03]|RDA[23]\nA\n|A\n[23]\n\d{6}\n1\d{5}\n", "an R data file"),
    (rb"GGUF[\x01-\x09]\0", "a GGUF model"),
    (rb"%PDF-\d", "a PDF document"),
    (rb"\x89PNG\r\n", "a PNG image"),
    (rb"P1%s[01\s]+$|P[2-6]%s(\d+\r?\n|[^\t-~])" % (_IMAGE_SIZE, _IMAGE_SIZE), "a Netpbm image"),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml)", "a web page or XML", "Check the download"),
    (rb"version https://git-lfs", "a Git LFS pointer", "Fetch the file with `git lfs pull`"),
    (_HARWELL_BOEING, "a Harwell-Boeing or Rutherford-Boeing file", _AS_MARKET),
    (_OCTAVE, "an Octave file of something other than a plain matrix", "Write it in full with csvwrite"),
    (_SMS, "a sparse matrix in SMS form", _AS_MARKET),
    (rb"(?i)(%.*\n|\r?\n)*@relation\s", "an ARFF file"),
    (rb"(?i)(;.*\n|\s)*memory_initialization_radix", "a COE memory file", _AS_HEX),
    (rb"(?i)(--.*\n|\s)*(depth|width) *= *\d+ *;.*\s*(depth|width)", "a MIF memory file", _AS_HEX),
    (rb":[0-9A-Fa-f]{10,}\r?\n", "an Intel HEX file", _AS_HEX),
    (rb"v2\.0 raw\s|v3\.0 hex", "a Logisim memory image", _AS_HEX),
)


def foreign_kind(start: bytes) -> ForeignKind | None:
    return next((ForeignKind(*words) for pattern, *words in _KINDS if re.match(pattern, start)), None)
