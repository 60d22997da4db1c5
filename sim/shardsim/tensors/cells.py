"""Turns the lines of a data file into numbers, however their cells and digits are parted."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np

from shardsim.config.errors import InputError
from shardsim.config.tables import GROUPED_DIGITS, cell_number
from shardsim.tensors.dtypes import Array, Ints

_BRACKETS = str.maketrans("[]()", " " * 4)
_PUNCTUATION = str.maketrans('"[]();,', " " * 7)
_QUOTED = re.compile(r'"[^"]*"')
# These show that a text uses a delimiter, strongest first. A tab after a comma only pads.
_DELIMITERS = {
    ";": re.compile(";"),
    "\t": re.compile(r"\t(?<=[^\s,]\t)"),
    ", ": re.compile(", "),
    ",": re.compile(","),
}
# This finds a cell such as 0,5 beside a semicolon or a tab.
_DECIMAL_COMMA = re.compile(r"(?m)(; *|\d\t)-?\d+,\d+ *([;\t]|$)|^-?\d+,\d+( *;|\t) *-?\d")
_THREE_DIGIT_LIST = re.compile(r"[1-9]\d\d([, ][1-9]\d\d)+")
_INNER_MARK = re.compile(r"[\s,;']")
_ROUNDED_ID = re.compile(r"\d\.\d{3,5}E\+1\d")  # as a spreadsheet shows twelve digits or more
_SCIENTIFIC = re.compile(r"\d\.(\d+)[eE]\+(\d+)")
_PADDED_GROUP = re.compile(r"(?<![\w.])[1-9]\d{0,2}[, ]0\d\d(?![\w.])")
_ACCOUNTANTS_MINUS = re.compile(r"\(\d[\d.]*\)")
_GAP = re.compile(r"(^|[,;]) *[,;] *[^\s,;]+|\t\t\d+")  # an empty cell before a full one


class Line(NamedTuple):
    """Holds the text of a line, or of one sample in it, and where that was written."""

    text: str
    source: str
    number: int

    @property
    def place(self) -> str:
        return f"{self.source}:{self.number}"


_SplitLine = tuple[Line, list[str]]  # a sample, and its cells


def tokens(text: str) -> list[str]:
    """Returns the words and numbers of a line, whatever parts them."""
    return text.translate(_PUNCTUATION).split()


def numbers_in(samples: list[Line]) -> tuple[Array, list[int], list[str]]:
    """Returns the numbers of all samples, how many each has, and warnings on how they were read.

    Whole numbers get 32 bits if they fit.
    """
    delimiters = _delimiters(samples)
    rows = [(line, _cells(line, delimiters)) for line in samples]
    warnings: list[str] = []
    if (numbers := _integers(rows)) is None:
        rows = _one_number_a_cell(rows, warnings)
        numbers = _floats(rows, warnings) if (whole := _integers(rows)) is None else whole
    sizes = [len(cells) for _, cells in rows]
    warnings += _split_thousands(rows)
    warnings += _warning_on_first(
        samples, _ACCOUNTANTS_MINUS, "was read as positive; write - for a minus."
    )
    if len(set(sizes)) > 1:
        gap = "has an empty cell, so its sample is shorter; fill the cell, or close the gap."
        warnings += _warning_on_first(samples, _GAP, gap)
    return numbers, sizes, warnings


def _warning_on_first(lines: list[Line], pattern: re.Pattern[str], remark: str) -> list[str]:
    """Returns a warning about the first text that matches, or no warning if none does."""
    for line in lines:
        if match := pattern.search(line.text):
            return [f"{line.place}: '{match[0]}' {remark}"]
    return []


def _delimiters(samples: list[Line]) -> list[str]:
    """Returns the delimiters that a file may use, strongest first. The last suits any line."""
    text = "\n".join(line.text for line in samples)
    found = [each for each, sign in _DELIMITERS.items() if sign.search(text)]
    without_commas = [each for each in found if "," not in each]
    if without_commas and _DECIMAL_COMMA.search(text):
        return without_commas
    return [*found, "," if ";" in found or '"' in text else " "]


def _cells(line: Line, delimiters: list[str]) -> list[str]:
    """Returns the cells of a sample, which are parted by the strongest delimiter that it has."""
    if line.text.strip(',; \t"') == "-":
        return []
    text, (*stronger, weakest) = line.text.translate(_BRACKETS), delimiters
    if text != line.text:  # a list may be one quoted cell
        text, weakest = text.replace('"', " "), " "
    outside_quotes = _QUOTED.sub("0", text)
    found = (each for each in stronger if _DELIMITERS[each].search(outside_quotes))
    delimiter = next(found, " " if '" "' in text else weakest)
    if '"' in text:
        parts = next(csv.reader([text], delimiter=delimiter[0], skipinitialspace=True))
    else:
        parts = text.split(delimiter)
    cells = [cell for part in parts if (cell := part.strip())]
    if delimiter not in ";\t" or "," not in text:
        return cells
    try:  # the commas then lie within numbers
        return [str(cell_number(cell, delimiter)) for cell in cells]
    except InputError as error:
        raise InputError(error.problem, error.fix, place=line.place) from None


def _each_cell(rows: list[_SplitLine]) -> Iterator[tuple[Line, str]]:
    return ((line, cell) for line, cells in rows for cell in cells)


def _integers(rows: list[_SplitLine]) -> Array | None:
    with suppress(ValueError, OverflowError):
        cells = chain.from_iterable(cells for _, cells in rows)
        return _narrowed(np.fromiter(map(int, cells), np.int64))
    return None


def _one_number_a_cell(rows: list[_SplitLine], warnings: list[str]) -> list[_SplitLine]:
    """Settles the cells that have marks between their digits, such as "1,700" or "4,8,15".

    If every one of them can be a number with its thousands grouped, then they are, unless each is
    alone on its line and as likely a list of three-digit ids. Otherwise they are lists.
    """
    marked = [(line, cell) for line, cell in _each_cell(rows) if _INNER_MARK.search(cell)]
    if not marked:
        return rows
    is_grouped = all(GROUPED_DIGITS.fullmatch(cell.partition(".")[0]) for _, cell in marked)
    lone = {line for line, cells in rows if len(cells) == 1}
    are_bags = all(line in lone and _THREE_DIGIT_LIST.fullmatch(cell) for line, cell in marked)
    if is_grouped and not are_bags:
        line, cell = marked[0]
        warnings.append(
            f"{line.place}: '{cell}' was read as one number, {_INNER_MARK.sub('', cell)}, and so "
            "were any like it; save the file without thousands separators."
        )
        return [(line, [_INNER_MARK.sub("", cell) for cell in cells]) for line, cells in rows]
    doubtful = (
        (line, cell)
        for line, cells in rows
        for cell in cells
        if len(tokens(cell)) > 1
        and (is_grouped or len(cells) > 1 or re.fullmatch(r"-?0,\d+", cell))
    )
    for line, cell in doubtful:
        warnings.append(
            f"{line.place}: '{cell[:40]}' was read as {len(tokens(cell))} numbers; part all "
            "numbers alike, with no quotes, no thousands separators and a point for fractions."
        )
        break
    return [(line, tokens(" ".join(cells))) for line, cells in rows]


def _floats(rows: list[_SplitLine], warnings: list[str]) -> Array:
    """Returns the numbers of cells that are not all plain integers, though they may be whole."""
    floats = np.fromiter((_float(line, cell) for line, cell in _each_cell(rows)), np.float64)
    warnings += _points_as_thousands(rows)
    if not ((np.abs(floats) < 2**53).all() and (floats == np.floor(floats)).all()):
        return floats
    for line, cell in _each_cell(rows):
        if (parts := _SCIENTIFIC.fullmatch(cell)) and len(parts[1]) < int(parts[2]):
            warnings.append(
                f"{line.place}: '{cell}' was read as {float(cell):.0f}, but may have been rounded; "
                "save it with all its digits."
            )
            break
    return _narrowed(floats.astype(np.int64))


def _float(line: Line, cell: str) -> float:
    if _ROUNDED_ID.fullmatch(cell):
        problem, fix = f"a spreadsheet has rounded {cell}", "save it with all its digits"
        raise InputError(problem, fix, place=line.place)
    try:
        return float(cell)
    except ValueError:
        fix = "write numbers, parted by spaces, commas or semicolons"
        if cell.startswith("#"):
            fix = "mend this cell in the spreadsheet, or put a space after the # of a comment"
        raise InputError(f"'{cell[:40]}' is not a number", fix, place=line.place) from None


def _points_as_thousands(rows: list[_SplitLine]) -> Iterator[str]:
    """Yields a warning if the points among integers all stand where thousands would be grouped."""
    pointed = [(line, cell) for line, cell in _each_cell(rows) if "." in cell]
    has_integers = len(pointed) < sum(len(cells) for _, cells in rows)
    if pointed and has_integers and all(GROUPED_DIGITS.fullmatch(cell) for _, cell in pointed):
        line, cell = pointed[0]
        yield (
            f"{line.place}: '{cell}' was read as {float(cell):g}; if its point groups thousands, "
            "save the file without thousands separators."
        )


def _split_thousands(rows: list[_SplitLine]) -> Iterator[str]:
    """Yields a warning if a cell such as the 050 of 2,050 looks like the end of another."""
    for line, cells in rows:
        if ",0" not in line.text and " 0" not in line.text:  # which is far quicker to see
            continue
        if (match := _PADDED_GROUP.search(line.text)) and match[0][-3:] in cells:
            yield (
                f"{line.place}: '{match[0]}' was read as two numbers; if it is one, save the file "
                "without thousands separators."
            )
            return


def _narrowed(whole: Ints) -> Array:
    """Returns the integers as int32 if that holds them all."""
    narrow = whole.astype(np.int32)
    return narrow if (narrow == whole).all() else whole
