"""Ids, or their weights, as text with one sample a line."""

import re
from contextlib import suppress
from itertools import dropwhile

import numpy as np

from shardsim.config.errors import InputError
from shardsim.config.tables import cell_number
from shardsim.tensors.dtypes import Array, Ints

_EMPTY_SAMPLES = ("-", "[]")
_STARTS_A_SAMPLE = re.compile(r"[\s\"\[(]*[-+]?\.?\d[\d_.]*([eE][-+]?\d+)?([\s,;\"\])]|$)")
_PUNCTUATION = str.maketrans('"[]();', " " * 6)


def parse_samples(text: str, source: str) -> tuple[Array, Ints]:
    """The numbers, as a matrix if all lines are alike; and where each line starts and ends."""
    numbered = enumerate((line.partition("#")[0].strip() for line in text.split("\n")), start=1)
    comments = {n for n, line in enumerate(text.split("\n"), start=1) if "#" in line}
    lines = [(n, line) for n, line in dropwhile(_is_title, numbered) if line or n not in comments]
    samples = [(n, _cells(line, f"{source}:{n}")) for n, line in lines if line.strip(",; \t")]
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


def _is_title(numbered: tuple[int, str]) -> bool:
    line = numbered[1]
    has_words = re.search(r"[^\W\d_]{2}", line)
    return line not in _EMPTY_SAMPLES and (bool(has_words) or not _STARTS_A_SAMPLE.match(line))


def _cells(line: str, place: str) -> list[str]:
    if line.strip(",; \t") in _EMPTY_SAMPLES:
        return []
    if ";" in line and "," in line:
        try:
            return [str(cell_number(cell.strip(), ";")) for cell in line.split(";") if cell.strip()]
        except InputError as error:
            raise InputError(error.problem, error.fix, place=place) from None
    return line.translate(_PUNCTUATION).replace(",", " ").split()


def _numbers(samples: list[tuple[int, list[str]]], source: str) -> Array:
    """Text carries no width, so they are 32 bits wide if that holds them."""
    cells = [cell for _, sample in samples for cell in sample]
    with suppress(ValueError, OverflowError):
        return _narrowed(np.fromiter(map(int, cells), np.int64, len(cells)))
    for line, sample in samples:
        for cell in sample:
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
