"""Figures for people to read."""


def format_energy(femtojoules: float) -> str:
    return _scaled(femtojoules, (" fJ", " pJ", " nJ", " µJ", " mJ", " J", " kJ"))


def format_count(count: float) -> str:
    return _scaled(count, ("", " k", " M", " G", " T", " P", " E"))


def _scaled(value: float, units: tuple[str, ...]) -> str:
    power = 0
    while abs(value) >= 999.95 and power < len(units) - 1:
        value, power = value / 1000, power + 1
    return f"{value:.4g}{units[power]}"
