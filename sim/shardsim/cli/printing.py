"""Writes to the terminal."""

from collections.abc import Iterable, Sequence

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text


def print_parts(parts: Iterable[RenderableType]) -> None:
    """Prints each part, without wrapping lines of text, so that they can be pasted."""
    for part in parts:
        Console().print(part, soft_wrap=isinstance(part, Text))


def print_section(title: str, rows: Sequence[tuple[str, ...]]) -> None:
    """Prints a bold title, and beneath it the rows in indented columns."""
    table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    table.add_column(overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    Console().print(Text(title, "bold"), table)
