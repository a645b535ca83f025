"""Sizes such as 512MiB."""

import re
from fractions import Fraction

from tilewright.errors import TilewrightError

_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,20})?) ?(?:([kmgt])(i?)b|b)?", re.IGNORECASE | re.ASCII)


def parse_size(size: int | str) -> int:
    """Bytes. KiB, MiB, GiB and TiB count in 1024s, and kB, MB, GB and TB in 1000s."""
    if not isinstance(size, str):
        return int(size)
    if not (match := _SIZE.fullmatch(size.strip())):
        raise TilewrightError(f"{size!r} is not a size. Give bytes, or a size such as 512MiB or 2GB.")
    number, prefix, binary = match.groups()
    unit = (1024 if binary else 1000) ** ("kmgt".index(prefix.lower()) + 1) if prefix else 1
    return int(Fraction(number) * unit)
