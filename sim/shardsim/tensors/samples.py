"""Reads ids, or their weights, from text with one sample a line.

Where the text has two readings, the likelier one is taken and a warning says so.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from shardsim.config.errors import InputError
from shardsim.config.tables import without_comment
from shardsim.tensors.cells import Line, numbers_in, tokens
from shardsim.tensors.dtypes import Array, Ints

_SEPARATORS = ",; \t"
# Full-width marks and the minus sign become ASCII. Files that were joined each bring a BOM.
_PLAIN_MARKS = str.maketrans("\uff0e\uff0c\uff1b\uff0d\u2212", ".,;--", "\ufeff")
_NUMBER = re.compile(r"[-+]?(\.?\d[\d_.]*(e[-+]?\d+)?|0x[\da-f]+|nan|inf)", re.IGNORECASE)
_MISSING = re.compile(r"#.+|n/?a|<na>|null|none|err:\d+", re.IGNORECASE)
_INNERMOST_LIST = re.compile(r"[\[(][^\[\]()]*[\])]")
_BETWEEN_LISTS = re.compile(r"\]\s*,?\s*\[")
_FIRST_CELL = re.compile(r'"?([^,;\t"]*)"?[,;\t](.*)')
_LEAST_COUNTED_ROWS = 3  # fewer may count up by chance


@dataclass(frozen=True)
class Samples:
    """Holds a text's numbers, which are a matrix if all samples have one length other than 1."""

    numbers: Array
    row_splits: Ints  # where each sample starts and ends among the numbers
    warnings: list[str]


def holds_samples(text: str) -> bool:
    """Returns whether at least half of the text's first lines are numbers."""
    lines = [line.text for line in _lines(text[: 2**16], "") if not _is_blank(line)]
    return bool(lines) and 2 * sum(map(_is_title, lines)) <= len(lines)


def parse_samples(text: str, source: str) -> Samples:
    """Returns the samples in the text of the file `source`."""
    lines = _without_index(_lines(text, source))
    titles = list(takewhile(lambda line: _is_title(line.text), lines))
    body = _nested_lists(lines[len(titles) :]) or lines[len(titles) :]
    samples = [
        line._replace(text=sample)
        for line in body
        if not _is_blank(line) and line.text not in ("[", "]")
        for sample in _BETWEEN_LISTS.split(line.text)
    ]
    if not samples:
        fix = "write one sample a line, such as: 3 17 4"
        raise InputError("no line holds numbers", fix, place=source)
    numbers, sizes, warnings = numbers_in(samples)
    is_ragged = len(set(sizes)) > 1
    warnings += _blank_line(body, samples[-1], is_ragged)
    warnings += _doubtful_headings([line for line in titles if not _is_blank(line)], samples)
    shape = (-1,) if is_ragged or sizes[0] == 1 else (len(sizes), sizes[0])
    return Samples(numbers.reshape(shape), np.cumsum([0, *sizes]), warnings)


def _lines(text: str, source: str) -> list[Line]:
    """Returns the lines without their comments, and leaves out those that hold only one."""
    written = enumerate(text.translate(_PLAIN_MARKS).split("\n"), start=1)
    kept = ((number, without_comment(line).strip(), line) for number, line in written)
    return [Line(rest, source, number) for number, rest, line in kept if rest or "#" not in line]


def _is_blank(line: Line) -> bool:
    return not line.text.strip(_SEPARATORS)


def _is_title(text: str) -> bool:
    """Returns whether a line is a title and not a sample.

    A line that is mostly numbers, or has cells for missing ones, counts as a sample, so that a
    fault in it is an error.
    """
    if text.strip(_SEPARATORS) == "-" or (text and not text.strip("[](), ") and "[" in text):
        return False
    is_number = [bool(_NUMBER.fullmatch(each) or _MISSING.fullmatch(each)) for each in tokens(text)]
    numbers, words = is_number.count(True), is_number.count(False)
    if is_number and numbers == words:  # the first cell breaks a tie
        return not is_number[0]
    return numbers <= words


def _counts_up(cells: list[str], start: int = 0) -> bool:
    return all(cell == str(count) for count, cell in enumerate(cells, start))


def _without_index(lines: list[Line]) -> list[Line]:
    """Drops the index that pandas and R write: a full first column whose heading is empty."""
    header, *rows = [line for line in lines if not _is_blank(line)] or [Line("", "", 0)]
    if not (heading := _FIRST_CELL.fullmatch(header.text)) or heading[1]:
        return lines
    parts = [_FIRST_CELL.fullmatch(row.text) for row in rows]
    index = [part[1] if part else "" for part in parts]
    is_header = _is_title(heading[2]) or _counts_up(tokens(heading[2])) or _counts_up(index)
    if not (is_header and all(index)):
        return lines
    return [row._replace(text=part[2]) for row, part in zip(rows, parts, strict=True) if part]


def _nested_lists(lines: list[Line]) -> list[Line]:
    """Returns each inner list as a line, if the text is lists of lists as Python or JSON prints."""
    if not lines or not lines[0].text.startswith(("[", "(")):
        return []
    text = "\n".join(line.text for line in lines)
    rest, count = _INNERMOST_LIST.subn("", text)
    if rest.strip("[](),; \t\n") or (count == 1 and "[" not in rest):
        return []
    lists, row, position = [], 0, 0
    for match in _INNERMOST_LIST.finditer(text):
        row += text.count("\n", position, match.start())
        position = match.start()
        lists.append(lines[row]._replace(text=" ".join(match[0].split())))
    return lists


def _blank_line(body: list[Line], last: Line, is_ragged: bool) -> Iterator[str]:
    """Yields a warning of a blank line among samples of one length, and refuses it among others."""
    blank = next((line for line in body if _is_blank(line) and line.number < last.number), None)
    fix = "remove it, or write - for an empty sample"
    if blank and is_ragged:
        problem = "a blank line is ambiguous here: it may be a sample with no ids"
        raise InputError(problem, fix, place=blank.place)
    if blank:
        yield f"{blank.place}: this blank line was skipped, like any other; {fix}."


def _doubtful_headings(titles: list[Line], samples: list[Line]) -> Iterator[str]:
    """Yields warnings of a title that may be a sample, and of samples that may hold headings."""
    first = tokens(samples[0].text)
    for title in titles:
        cells = tokens(title.text)
        if len(cells) == len(first):
            is_doubtful = any(re.match(r"[-+.]?\d", cell) for cell in cells)
        else:  # then only a number in a cell of its own is
            own_cells = re.split(r"[,;\t]", title.text)
            is_doubtful = any(_NUMBER.fullmatch(cell.strip()) for cell in own_cells)
        if is_doubtful:
            yield (
                f"{title.place}: '{title.text[:40]}' was skipped as a title; if it is one, "
                "start it with #."
            )
            break
    if len(first) < 2 or len(samples) < 2:
        return
    if titles:
        column = ["".join(tokens(line.text[:24])[:1]) for line in samples]
        if len(column) >= _LEAST_COUNTED_ROWS and any(_counts_up(column, n) for n in (0, 1)):
            yield (
                f"{samples[0].place}: the first column was read as data, though it counts the "
                "rows; if it is an index, remove it."
            )
    elif re.match(r"0[,;\t]1", samples[0].text) and _counts_up(first):
        second = tokens(samples[1].text)
        if len(second) <= len(first) and not _counts_up(second, len(first)):
            yield (
                f"{samples[0].place}: this line was read as a sample, though pandas heads columns "
                "so; remove it if it is a heading, or else put a line of headings above it."
            )
