"""Deals with the marks that copying from a terminal, a diff or a listing leaves in the text."""

import re
from itertools import pairwise

_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_MARGIN = re.compile(r"[ \t]*(\d+[:|]?(?!\S)|[+>])")
_STATEMENT = re.compile(r"(return|module|func|call|ins|outs|loc|attributes|to)\b|[a-z]\w*\.\w+")


def cleaned(text: str) -> str:
    """Returns the text less its colours, and any number, `+` or `>` that starts every line."""
    lines = _COLOUR.sub("", text).split("\n")
    if all(_MARGIN.match(line) for line in lines if line.strip()):
        lines = [_MARGIN.sub("", line, count=1) for line in lines]
    return "\n".join(lines)


def warnings(text: str, source: str) -> list[str]:
    """Returns a warning if a word is cut where the longest lines end, as a terminal cuts it."""
    lines = text.split("\n")
    width = max(map(len, lines))
    for number, (line, following) in enumerate(pairwise(lines), 1):
        if len(line) == width and "//" not in line and _is_cut(line, following):
            return [
                f"A line break seems to cut a word in two at {source}:{number}, so the text there "
                "may be misread. Join the lines that were wrapped."
            ]
    return []


def _is_cut(line: str, following: str) -> bool:
    if line.replace('\\"', "").count('"') % 2:
        return True
    is_in_word = re.fullmatch(r"[\w.%#!@][\w.]", line[-1:] + following[:1])
    return bool(is_in_word) and not _STATEMENT.match(following)
