"""Writes Python source: calls that are wrapped to a width, and comments and names from any text."""

import math
import re
import textwrap
from collections.abc import Container

WIDTH = 100
INDENT = "    "


class Code(str):
    """Holds source that is written as it stands, where any other string would be quoted."""


class Call:
    """Holds a call. A keyword whose value is None is left out."""

    def __init__(self, function: str, /, *arguments: object, **keywords: object) -> None:
        self.opening, self.closing = f"{function}(", ")"
        self.arguments = [("", value) for value in arguments]
        self.arguments += [(f"{key}=", each) for key, each in keywords.items() if each is not None]


class CallList(Call):
    """Holds a list of calls, which is wrapped as the arguments of a call are."""

    def __init__(self, calls: list[Call]) -> None:
        super().__init__("", *calls)
        self.opening, self.closing = "[", "]"


def lines_of(start: str, value: object, indent: str = "", end: str = "") -> list[str]:
    """Returns the lines of a value between two texts, with as many arguments on each as fit."""
    flat = f"{indent}{start}{_flat(value)}{end}"
    if len(flat) <= WIDTH or not isinstance(value, Call):
        return [flat]
    lines, has_room = [f"{indent}{start}{value.opening}"], False
    for keyword, argument in value.arguments:
        own = lines_of(keyword, argument, indent + INDENT, ",")
        joined = f"{lines[-1]} {own[0].lstrip()}"
        if has_room and len(own) == 1 and len(joined) <= WIDTH:
            lines[-1] = joined
        else:
            lines += own
        has_room = len(own) == 1
    return [*lines, f"{indent}{value.closing}{end}"]


def comment(text: str, indent: str = "") -> list[str]:
    """Returns the lines of a comment, which no character in the text can end."""
    printable = "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
    start = f"{indent}# "
    return textwrap.wrap(printable, WIDTH, initial_indent=start, subsequent_indent=start)


def name_stem(text: str, taken: Container[str]) -> str:
    """Returns a start for Python names that is like the text, and is not yet taken."""
    stem = "_".join(re.findall(r"[A-Za-z0-9]+", text))[:40]
    stem = name = stem if stem[:1].isalpha() else f"op{stem}"
    count = 1
    while name in taken:
        count += 1
        name = f"{stem}_{count}"
    return name


def _flat(value: object) -> str:
    if isinstance(value, Call):
        arguments = ", ".join(keyword + _flat(each) for keyword, each in value.arguments)
        return value.opening + arguments + value.closing
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return value if isinstance(value, Code) else repr(value)
