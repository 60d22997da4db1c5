"""A comparison between expressions over a row's columns, such as `sram_bytes <= 200 MB`."""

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
    if name not in numeric_columns:
        fix = suggest(name, numeric_columns)
        raise InputError(f"'{name}' is no numeric axis or column", fix)


@dataclass(frozen=True)
class Constraint:
    text: str

    @classmethod
    def parse(cls, text: str, numeric_columns: Collection[str]) -> Self:
        constraint = cls(text)
        if len(constraint._parts) != 3:
            raise InputError("it needs one comparison", "write it like sram_bytes <= 200 MB")
        for name in constraint.names:
            check_numeric(name, numeric_columns)
        # Unequal numbers, so that only a slip in the arithmetic itself is refused.
        constraint.is_broken_by({name: 2 + n / 7 for n, name in enumerate(constraint.names)})
        return constraint

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(_NAME.findall(" ".join(self._parts))))

    def is_broken_by(self, row: Row) -> bool:
        """Not while the row lacks any figure that it needs."""
        if any(row.get(name) is None for name in self.names):
            return False
        values = {f"v{n}": row[name] for n, name in enumerate(self.names)}
        left, comparison, right = (
            _NAME.sub(lambda name: f"v{self.names.index(name[0])}", part.strip())
            for part in self._parts
        )
        return not _COMPARISONS[comparison](evaluate(left, values), evaluate(right, values))

    @property
    def _parts(self) -> list[str]:
        return re.split(f"({'|'.join(_COMPARISONS)})", without_units(self.text, ANY_UNIT))
