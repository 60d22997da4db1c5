"""Formats quantities for people. Sizes are in powers of ten: a GB is 10^9 bytes."""

from collections.abc import Callable

# This share of a unit is 1 to three digits, so 999.5 kB shows as 1 MB.
_ROUNDS_TO_ONE = 0.9995


def time_unit(time_ns: float) -> tuple[str, float]:
    """Returns the unit that suits a time, and that unit's length in nanoseconds."""
    units = (("s", 1e9), ("ms", 1e6), ("us", 1e3))
    return next(((name, ns) for name, ns in units if time_ns >= ns), ("ns", 1))


def duration(time_ns: float) -> str:
    unit, ns = time_unit(time_ns)
    return f"{_rounded(time_ns / ns, digits=4)} {unit}"


def size(size_bytes: float) -> str:
    for unit, unit_bytes in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size_bytes >= unit_bytes * _ROUNDS_TO_ONE:
            return f"{_rounded(size_bytes / unit_bytes, digits=3)} {unit}"
    return f"{size_bytes:.0f} B"


def energy(energy_uj: float) -> str:
    for unit, unit_uj in (("J", 1e6), ("mJ", 1e3)):
        if energy_uj >= unit_uj * _ROUNDS_TO_ONE:
            return f"{_rounded(energy_uj / unit_uj, digits=3)} {unit}"
    return f"{energy_uj:.3g} uJ"


def _rounded(value: float, digits: int) -> str:
    """Returns a value to so many significant digits, or as a whole number if it needs more."""
    text = f"{value:.{digits}g}"
    return f"{value:,.0f}" if "e+" in text else text


def counted(count: int, noun: str) -> str:
    """Returns a count with its noun, such as `1 op` or `2 ops`."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def change(before: float, after: float) -> str:
    """Returns the relative change as a signed percentage, or "" if `before` is 0."""
    return f"{after / before - 1:+.1%}" if before else ""


_BY_SUFFIX: dict[str, Callable[[float], str]] = {"_ns": duration, "_bytes": size, "_uj": energy}


def labelled(column: str, value: object) -> str:
    """Returns a value with its column's name, such as `time 26 us` for the column `time_ns`."""
    name = next((column.removesuffix(end) for end in _BY_SUFFIX if column.endswith(end)), column)
    return f"{name} {figure(column, value)}"


def figure(column: str, value: object) -> str:
    """Formats a value of a sweep's column, in the unit that the column's name ends with."""
    if not isinstance(value, int | float) or isinstance(value, bool):
        return "" if value is None else str(value)
    for suffix, show in _BY_SUFFIX.items():
        if column.endswith(suffix):
            return show(value)
    return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"
