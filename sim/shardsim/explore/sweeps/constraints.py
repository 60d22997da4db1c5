"""Compares expressions over a row's columns, such as `sram_bytes <= 200 MB`."""

from collections.abc import Collection

from shardsim.config.errors import InputError, suggest
from shardsim.config.expressions import Comparison
from shardsim.results.sweep import Row


def check_numeric(name: str, numeric_columns: Collection[str]) -> None:
    """Refuses a name that is not one of the numeric columns."""
    if name not in numeric_columns:
        fix = suggest(name, numeric_columns)
        raise InputError(f"'{name}' is no numeric axis or column", fix)


class Constraint(Comparison):
    """Holds a comparison whose names and arithmetic are checked before any point runs."""

    def __init__(self, text: str, numeric_columns: Collection[str]) -> None:
        super().__init__(text)
        for name in self.names:
            check_numeric(name, numeric_columns)
        # The trial uses unequal numbers, so that only a slip in the arithmetic itself is refused.
        self.holds({name: 2 + index / 7 for index, name in enumerate(self.names)})

    def is_broken_by(self, row: Row) -> bool:
        """Returns whether the row fails the comparison, or False if it lacks a figure for it."""
        return all(row.get(name) is not None for name in self.names) and not self.holds(row)
