"""The units that a number may carry, and how each is spelled."""

import re
from collections.abc import Iterator, Mapping

from shardsim.config.document import Document
from shardsim.config.errors import InputError

Units = Mapping[str, float]

BYTES = {"B": 1, "kB": 10**3, "MB": 10**6, "GB": 10**9, "TB": 10**12}
BYTES |= {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40, "bytes": 1}
GB_PER_S = {f"{unit}/s": size / 1e9 for unit, size in BYTES.items()}
NS = {"ps": 1e-3, "ns": 1, "us": 1e3, "\u00b5s": 1e3, "ms": 1e6, "s": 1e9}
MHZ = {"MHz": 1, "GHz": 1e3}
# For a value of unknown kind. Each unit converts to that of its kind's keys: B, GB/s, ns or MHz.
ANY_UNIT: Units = {**BYTES, **GB_PER_S, **NS, **MHZ}

_NUMBER = r"(?<![\w.])(?!0[xX])((?>\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?+)"
_WITH_UNIT = re.compile(rf"{_NUMBER} *([^\W\d_]+(?:/s(?:ec)?)?)\b")
_BITS = re.compile(r"[KMGT]i?b(/s)?|[kKmMgGtT]i?bps")
_BITS_OR_BYTES = re.compile(rf"{_NUMBER} *([kmgt]b)(/s)?(?:ec)?\b")
_KEYS_OF_TEXT = {"name", "description", "notes", "warnings", "file", "key", "extends"}
_KEYS_OF_TEXT |= {"workload", "hardware"}


def without_units(text: str, units: Units) -> str:
    """Returns the expression with each number that has a unit multiplied out: 2 kB is 2000."""
    by_spelling = {unit.casefold(): size for unit, size in units.items()}

    def multiplied(match: re.Match[str]) -> str:
        unit = match[2].replace("/sec", "/s")
        if _BITS.fullmatch(unit):
            fix = f"write {unit.replace('b', 'B').replace('ps', '/s')} for bytes, of 8 bits each"
            raise InputError(f"'{unit}' is ambiguous: it may mean bits", fix)
        size = by_spelling.get(unit.casefold().replace("bps", "b/s"))
        if size is None:
            fix = (
                f"use one of: {', '.join(units)}" if units else "write a plain number, or 2*hidden"
            )
            raise InputError(f"unknown unit '{unit}'", fix)
        return f"{float(match[1]) * size:.15g}"

    return _WITH_UNIT.sub(multiplied, text)


def doubtful_units(document: Document) -> Iterator[str]:
    """Yields a warning for each value with a unit such as `kb`, which may have meant bits."""
    leaves = list(document.leaves())
    # A value may name a tensor or an op, such as table-4gb, and then it has no unit.
    names = {step for key, _ in leaves for step in key}
    for key, value in leaves:
        if not (isinstance(value, str) and (match := _BITS_OR_BYTES.search(value))):
            continue
        name = next(step for step in reversed(key) if isinstance(step, str))
        if name.rpartition(".")[2] not in _KEYS_OF_TEXT and value not in names:
            unit = next(each for each in BYTES if each.lower() == match[2])
            rate = match[3] or ""
            binary = "" if rate else f", or {unit[0].upper()}iB for a power of two"
            yield document.warning(
                key,
                f"'{match[0]}' was read as {match[1]} {unit}{rate}, where a {unit} is "
                f"{BYTES[unit]:,} bytes and not bits; write {unit}{rate}{binary}.",
            )
