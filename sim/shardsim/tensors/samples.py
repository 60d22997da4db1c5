"""Ids, or their weights, as text with one sample a line."""

import re
from contextlib import suppress
from itertools import dropwhile

import numpy as np

from shardsim.config.errors import InputError
from shardsim.config.tables import cell_number
from shardsim.tensors.dtypes import Array, Ints

_EMPTY_SAMPLES = ("-", "[]")
_NUMBER = re.compile(r"[-+]?(\.?\d[\d_.]*(e[-+]?\d+)?|0x[\da-f]+|nan|inf)", re.IGNORECASE)
_ROUNDED_ID = re.compile(r"\d\.\d{3,5}E\+1\d")  # as a spreadsheet shows twelve digits or more
_BETWEEN_LISTS = re.compile(r"\]\s*,?\s*\[")
_PUNCTUATION = str.maketrans('"[]();,', " " * 7)


def holds_samples(text: str) -> bool:
    """Whether most of its first lines are numbers."""
    lines = [line for line in text[: 2**16].split("\n") if line.strip(",; \t") and line[0] != "#"]
    return bool(lines) and 2 * sum(map(_is_title, lines)) <= len(lines)


def parse_samples(text: str, source: str) -> tuple[Array, Ints]:
    """The numbers, as a matrix if all lines are alike; and where each line starts and ends."""
    numbered = [
        (n, line.partition("#")[0].strip())
        for n, line in enumerate(text.split("\n"), start=1)
        if not line.lstrip().startswith("#")
    ]
    lines = list(dropwhile(lambda each: _is_title(each[1]), _without_index(numbered)))
    samples = [
        (n, _cells(sample, f"{source}:{n}"))
        for n, line in lines
        if line.strip(",; \t") and line not in ("[", "]")
        for sample in _BETWEEN_LISTS.split(line)
    ]
    if not samples:
        fix = "write one sample a line, such as: 3 17 4"
        raise InputError("no line holds numbers", fix, place=source)
    sizes = [len(cells) for _, cells in samples]
    is_ragged = len(set(sizes)) > 1
    blanks = (n for n, line in lines if not line.strip(",; \t") and n < samples[-1][0])
    if is_ragged and (blank := next(blanks, None)):
        raise InputError(
            "a blank line is ambiguous here: it may be a sample with no ids",
            "remove it, or write - for an empty sample",
            place=f"{source}:{blank}",
        )
    numbers = _numbers(samples, source)
    shape = (-1,) if is_ragged or sizes[0] == 1 else (len(sizes), sizes[0])
    return numbers.reshape(shape), np.cumsum([0, *sizes])


def _without_index(lines: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """pandas writes each row's number first, under an empty heading."""
    rows = [(n, *line.split(",", 1)) for n, line in lines if line]
    if [row[1:-1] for row in rows] != [("",), *((str(n),) for n in range(len(rows) - 1))]:
        return lines
    return [(n, line.partition(",")[2]) for n, line in lines if line][1:]


def _is_title(line: str) -> bool:
    """A line that is mostly numbers is a sample, so that a fault in it is an error."""
    cells = line.translate(_PUNCTUATION).split()
    numbers = [bool(_NUMBER.fullmatch(cell)) for cell in cells]
    votes = sum(numbers) * 2 + sum(numbers[:1])  # the first cell breaks a tie
    return line not in _EMPTY_SAMPLES and votes <= len(cells)


def _cells(line: str, place: str) -> list[str]:
    if line.strip(",; \t") in _EMPTY_SAMPLES:
        return []
    if "," in line and re.search(r";|\d\t", line):  # so its commas lie within numbers
        cells = filter(None, map(str.strip, re.split(r"[;\t]", line)))
        try:
            return [str(cell_number(cell, ";")) for cell in cells]
        except InputError as error:
            raise InputError(error.problem, error.fix, place=place) from None
    return line.translate(_PUNCTUATION).split()


def _numbers(samples: list[tuple[int, list[str]]], source: str) -> Array:
    """Text carries no width, so they are 32 bits wide if that holds them."""
    cells = [cell for _, sample in samples for cell in sample]
    with suppress(ValueError, OverflowError):
        return _narrowed(np.fromiter(map(int, cells), np.int64, len(cells)))
    for line, sample in samples:
        for cell in sample:
            if _ROUNDED_ID.fullmatch(cell):
                problem, fix = f"a spreadsheet has rounded {cell}", "save it with all its digits"
                raise InputError(problem, fix, place=f"{source}:{line}")
            try:
                float(cell)
            except ValueError:
                fix = "write numbers, parted by spaces, commas or semicolons"
                problem = f"'{cell[:40]}' is not a number"
                raise InputError(problem, fix, place=f"{source}:{line}") from None
    floats = np.fromiter(map(float, cells), np.float64, len(cells))
    is_whole = (np.abs(floats) < 2**53).all() and (floats == np.floor(floats)).all()
    with np.errstate(over="ignore"):
        return _narrowed(floats.astype(np.int64)) if is_whole else floats.astype(np.float32)


def _narrowed(whole: Ints) -> Array:
    narrow = whole.astype(np.int32)
    return narrow if (narrow == whole).all() else whole
