"""Sizes, energies and counts with their units, as people write and read them."""

import re
from decimal import Decimal
from fractions import Fraction

from tilewright.errors import TilewrightError

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

_SIZE = re.compile(
    r"(\d{1,20}(?:\.\d{1,20})?(?:e\+?\d{1,2})?) ?(?:([kmgt])(i?)b|b)?", re.IGNORECASE | re.ASCII
)


def parse_size(size: int | str) -> int:
    """Bytes. KiB, MiB, GiB and TiB count in 1024s, and kB, MB, GB and TB in 1000s."""
    if not isinstance(size, str):
        return int(size)
    if re.fullmatch("0[xX][0-9a-fA-F]{1,16}", size.strip()):
        return int(size, 16)
    if not (match := _SIZE.fullmatch(size.strip())):
        raise TilewrightError(f"{size!r} is not a size. Give bytes, or a size such as 512MiB or 2GB.")
    number, prefix, binary = match.groups()
    unit = (1024 if binary else 1000) ** ("kmgt".index(prefix.lower()) + 1) if prefix else 1
    return int(Fraction(number) * unit)


def plural(count: int, noun: str, several: str = "") -> str:
    return f"{count:,} {noun if count == 1 else several or noun + 's'}"


def format_bytes(count: int) -> str:
    for unit, name in ((GIB << 10, "TiB"), (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if count >= unit:
            return f"{count / unit:.1f}".removesuffix(".0") + f" {name}"
    return f"{count} bytes"


def format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def format_energy(femtojoules: float) -> str:
    return _scaled(femtojoules, (" fJ", " pJ", " nJ", " µJ", " mJ", " J", " kJ"))


def format_count(count: float) -> str:
    return _scaled(count, ("", " k", " M", " G", " T", " P", " E"))


def format_share(share: float) -> str:
    """A percentage to three digits, without an exponent however small it is."""
    return f"{Decimal(f'{100 * share:.3g}'):f}%"


def _scaled(value: float, units: tuple[str, ...]) -> str:
    power = 0
    while abs(value) >= 999.95 and power < len(units) - 1:
        value, power = value / 1000, power + 1
    return f"{value:.4g}{units[power]}"
