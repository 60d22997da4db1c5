"""The one place where CSV text becomes rows, as a tool wrote it or as a spreadsheet saved it."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

from shardsim.config.errors import InputError
from shardsim.config.expressions import evaluate

_DELIMITERS = ",;\t"
_MOST_TITLE_ROWS = 100
_COMMENT = re.compile(r"#(?!\d)")
_TOTAL = re.compile(r"(grand |sub-?)?totals?\W*", re.IGNORECASE)
_SUMMARY = re.compile(r"sum|average|avg|mean|(.*\W)?totals?(\W.*)?", re.IGNORECASE)
_CAPITALS = r'\#(?!TODO|FIXME|NOTE)[^\sa-z\d,;"][^\sa-z,;"]*'
# A spreadsheet's error is in its user's language, and fills a cell.
_ERROR_CELL = re.compile(
    rf"""\#N/A | (
        {_CAPITALS}[!?]  # as #REF! and #NAME? are
        | \#(N/[BDV] | n/a | NV | I/T | BRAK | YOK | \u041d/\u0414)  # for no value
        | (?<=[,;\t"])\#{{3,}} | \#{{3,}}(?=[,;\t])  # for a column that is too narrow
    )(?=\s*([,;\t"\#\d]|$))
    | (?<=[,;\t"]){_CAPITALS}"?[,;\t]\s*"?\d  # any other, among numbers
    """,
    re.VERBOSE,
)
GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}([,.' \xa0\u202f])\d{3}(\1\d{3})*")


@dataclass(frozen=True)
class Row:
    """One row of a table, with the file and line that it came from."""

    cells: dict[str, str]  # by heading, in lower case
    place: str
    delimiter: str
    lacking: tuple[str, ...]  # the headings that the row is too short to reach

    def __getitem__(self, heading: str) -> str:
        """Returns the cell under `heading`, or "" if there is no such column."""
        return self.cells.get(heading, "")

    def number(self, heading: str) -> float | None:
        """Returns the number under `heading`, or None if the cell is empty or says n/a."""
        if (text := self[heading]).lower() in ("", "-", "nan", "n/a", "#n/a"):
            return None
        try:
            return cell_number(text, self.delimiter)
        except InputError as error:
            raise InputError(error.problem, error.fix, (heading,), self.place) from None

    def count(self, heading: str) -> int:
        """Returns the number under `heading`, which must be whole and at least 1."""
        if heading not in self.cells:
            fix = f"add a column whose heading starts with '{heading}'"
            raise InputError("there is no such column", fix, (heading,), self.place)
        number = self.number(heading)
        if not isinstance(number, int) or number < 1:
            fix = "write a whole number from 1 up"
            raise InputError(f"'{self[heading]}' is not a size", fix, (heading,), self.place)
        return number


def missing_cells(rows: list[Row]) -> Iterator[str]:
    """Yields a warning if any of the rows is shorter than its header."""
    if short := [row for row in rows if row.lacking]:
        others = f" So do {len(short) - 1:,} more." if len(short) > 1 else ""
        yield (
            f"{short[0].place}: this row has too few cells, so '{short[0].lacking[0]}' and any "
            f"later columns were read as empty; see that it is not cut short or shifted.{others}"
        )


def is_total(name: str) -> bool:
    """Returns whether a row's name says that it sums up other rows."""
    return bool(_TOTAL.fullmatch(name))


def may_be_summary(name: str) -> bool:
    """Returns whether a row's name would suit a summary of other rows, as well as an op."""
    return bool(_SUMMARY.fullmatch(name))


def without_comment(line: str) -> str:
    """Returns a line up to its `#`, unless that starts a spreadsheet's error such as `#N/A`."""
    start = line.find("#")
    return line if start < 0 or _ERROR_CELL.match(line, start) else line[:start]


def cell_number(text: str, delimiter: str) -> float:
    """Returns the number in a cell, which may have its thousands grouped.

    If commas separate the cells, the decimal mark is a point. Otherwise it may be a point or a
    comma.
    """
    if grouped := GROUPED_DIGITS.fullmatch(text):
        mark, is_repeated = grouped[1], bool(grouped[2])
        if mark in ",." and not is_repeated and delimiter != ",":
            raise InputError(
                f"'{text}' is ambiguous: its mark may be decimal, or may group thousands",
                f"write {text.replace(mark, '')}, or save the file with commas between cells",
            )
        if mark != "." or is_repeated:
            text = text.replace(mark, "")
    try:
        return evaluate(text if delimiter == "," else text.replace(",", "."), {})
    except InputError:
        raise InputError(f"'{text[:80]}' is not a number", "write one such as 1024") from None


def find_table(text: str, source: str, is_header: Callable[[list[str]], bool]) -> list[Row] | None:
    """Returns the rows below the first that `is_header` accepts, or None if it accepts none.

    Blank rows, comments and repeats of the header are left out.
    """
    csv.field_size_limit(2**30)
    for delimiter in _DELIMITERS:
        lines = _lines(text, delimiter)
        for line, cells in islice(lines, _MOST_TITLE_ROWS):
            if is_header(headings := _headings(cells)):
                _check_distinct(headings, f"{source}:{line}")
                return [
                    _row(headings, row, f"{source}:{row_line}", delimiter)
                    for row_line, row in lines
                    if row != cells and not _is_comment(row)
                ]
    return None


def _is_comment(cells: list[str]) -> bool:
    return bool(_COMMENT.match(cells[0])) and not without_comment(cells[0])


def _row(headings: list[str], cells: list[str], place: str, delimiter: str) -> Row:
    if any(cells[len(headings) :]):
        problem = f"this row has more cells than the {len(headings)} headings"
        raise InputError(problem, f"quote any cell that holds a {delimiter!r}", place=place)
    if len(cells) < len(headings) and "\n" in cells[-1]:
        raise InputError("a quote in this row is never closed", 'add or remove a "', place=place)
    lacking = tuple(filter(None, headings[len(cells) :]))
    by_heading = dict.fromkeys(headings, "") | dict(zip(headings, cells, strict=False))
    return Row(by_heading, place, delimiter, lacking)


def _lines(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yields the line number and the stripped cells of each row that is not blank."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for cells in reader:
        # Files that were joined end to end each bring their BOM.
        if any(stripped := [cell.lstrip("\ufeff").strip() for cell in cells]):
            yield line, stripped
        line = reader.line_num + 1


def _headings(cells: list[str]) -> list[str]:
    return [" ".join(cell.lower().split()) for cell in cells]


def _check_distinct(headings: list[str], place: str) -> None:
    for position, heading in enumerate(headings):
        if heading and heading in headings[:position]:
            raise InputError("duplicate column", "remove one of the two", (heading,), place)
