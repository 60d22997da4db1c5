"""Compares expressions over a row's columns, such as `sram_bytes <= 200 MB`."""

import operator
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from shardsim.config.errors import InputError, suggest
from shardsim.config.numbers import ANY_UNIT, evaluate, without_units
from shardsim.results.sweep import Row

_COMPARISONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}
_NAME = re.compile(r"(?<![\w.])[^\W\d][\w.]*")


def check_numeric(name: str, numeric_columns: Collection[str]) -> None:
    """Refuses a name that is not one of the numeric columns."""
    if name not in numeric_columns:
        fix = suggest(name, numeric_columns)
        raise InputError(f"'{name}' is no numeric axis or column", fix)


@dataclass(frozen=True)
class Constraint:
    text: str

    @classmethod
    def parse(cls, text: str, numeric_columns: Collection[str]) -> Self:
        """Returns the constraint, once its comparison, names and arithmetic are checked."""
        constraint = cls(text)
        if len(constraint._parts) != 3:
            raise InputError("it needs one comparison", "write it like sram_bytes <= 200 MB")
        for name in constraint.names:
            check_numeric(name, numeric_columns)
        # The trial uses unequal numbers, so that only a slip in the arithmetic itself is refused.
        trial_row = {name: 2 + index / 7 for index, name in enumerate(constraint.names)}
        constraint.is_broken_by(trial_row)
        return constraint

    @property
    def names(self) -> list[str]:
        """Returns the columns that the constraint uses, each once."""
        return list(dict.fromkeys(_NAME.findall(" ".join(self._parts))))

    def is_broken_by(self, row: Row) -> bool:
        """Returns whether the row fails the comparison, or False if it lacks a figure for it."""
        if any(row.get(name) is None for name in self.names):
            return False
        # A column's name may have dots, which `evaluate` cannot read, so each gets a stand-in.
        values = {f"v{index}": row[name] for index, name in enumerate(self.names)}
        left, comparison, right = (
            _NAME.sub(lambda name: f"v{self.names.index(name[0])}", part.strip())
            for part in self._parts
        )
        return not _COMPARISONS[comparison](evaluate(left, values), evaluate(right, values))

    @property
    def _parts(self) -> list[str]:
        """Returns the text split at each comparison, which is kept, with units multiplied out."""
        return re.split(f"({'|'.join(_COMPARISONS)})", without_units(self.text, ANY_UNIT))
