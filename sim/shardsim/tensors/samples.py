"""Reads ids, or their weights, from text with one sample a line."""

import re
from contextlib import suppress
from itertools import dropwhile

import numpy as np

from shardsim.config.errors import InputError
from shardsim.config.tables import cell_number
from shardsim.tensors.dtypes import Array, Ints

_SEPARATORS = ",; \t"
_EMPTY_SAMPLES = ("-", "[]")
_NUMBER = re.compile(r"[-+]?(\.?\d[\d_.]*(e[-+]?\d+)?|0x[\da-f]+|nan|inf)", re.IGNORECASE)
_ROUNDED_ID = re.compile(r"\d\.\d{3,5}E\+1\d")  # as a spreadsheet shows twelve digits or more
_BETWEEN_LISTS = re.compile(r"\]\s*,?\s*\[")
_PUNCTUATION = str.maketrans('"[]();,', " " * 7)


def holds_samples(text: str) -> bool:
    """Returns whether at least half of the text's first lines are numbers."""
    lines = [
        line for line in text[: 2**16].split("\n") if line.strip(_SEPARATORS) and line[0] != "#"
    ]
    return bool(lines) and 2 * sum(map(_is_title, lines)) <= len(lines)


def parse_samples(text: str, source: str) -> tuple[Array, Ints]:
    """Returns the text's numbers, and where each sample starts and ends among them.

    The numbers are a matrix if all samples have the same length, and it is not 1.
    """
    numbered = [
        (line_number, line.partition("#")[0].strip())
        for line_number, line in enumerate(text.split("\n"), start=1)
        if not line.lstrip().startswith("#")
    ]
    lines = list(dropwhile(lambda each: _is_title(each[1]), _without_index(numbered)))
    samples = [
        (line_number, _cells(sample, f"{source}:{line_number}"))
        for line_number, line in lines
        if line.strip(_SEPARATORS) and line not in ("[", "]")
        for sample in _BETWEEN_LISTS.split(line)
    ]
    if not samples:
        fix = "write one sample a line, such as: 3 17 4"
        raise InputError("no line holds numbers", fix, place=source)
    sizes = [len(cells) for _, cells in samples]
    is_ragged = len(set(sizes)) > 1
    last_line_number = samples[-1][0]
    blanks = (
        line_number
        for line_number, line in lines
        if not line.strip(_SEPARATORS) and line_number < last_line_number
    )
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
    """Drops the index that pandas writes: a first column of row numbers, with no heading."""
    rows = [(line_number, *line.partition(",")) for line_number, line in lines if line]
    first_column = [first if comma else None for _, first, comma, _ in rows]
    if first_column != ["", *map(str, range(len(rows) - 1))]:
        return lines
    return [(line_number, rest) for line_number, _, _, rest in rows[1:]]


def _is_title(line: str) -> bool:
    """Returns whether a line is a title and not a sample.

    A line that is mostly numbers counts as a sample, so that a fault in it is an error.
    """
    if line in _EMPTY_SAMPLES:
        return False
    cells = line.translate(_PUNCTUATION).split()
    is_number = [bool(_NUMBER.fullmatch(cell)) for cell in cells]
    numbers, words = is_number.count(True), is_number.count(False)
    if cells and numbers == words:  # the first cell breaks a tie
        return not is_number[0]
    return numbers <= words


def _cells(line: str, place: str) -> list[str]:
    """Returns the text of each number in one sample."""
    if line.strip(_SEPARATORS) in _EMPTY_SAMPLES:
        return []
    if "," in line and re.search(r";|\d\t", line):  # the commas then lie within numbers
        cells = filter(None, map(str.strip, re.split(r"[;\t]", line)))
        try:
            return [str(cell_number(cell, ";")) for cell in cells]
        except InputError as error:
            raise InputError(error.problem, error.fix, place=place) from None
    return line.translate(_PUNCTUATION).split()


def _numbers(samples: list[tuple[int, list[str]]], source: str) -> Array:
    """Returns the numbers of all samples. Text gives no width, so they get 32 bits if they fit."""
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
    """Returns the integers as int32 if that holds them all."""
    narrow = whole.astype(np.int32)
    return narrow if (narrow == whole).all() else whole
