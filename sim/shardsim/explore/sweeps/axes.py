"""Reads the values of an axis, and the grid of points that the axes span."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from shardsim.config.errors import InputError, suggest, under
from shardsim.config.expressions import evaluate
from shardsim.config.units import ANY_UNIT

_MOST_VALUES = 10**6  # in one range, of which a search may try only a few
_RANGE_KEYS = ("from", "to", "step", "times")

Point = dict[str, Any]


def axis_values(given: object) -> list[Any]:
    """Returns the values of an axis that is written as a list, a range or a single value."""
    if isinstance(given, Mapping):
        values: list[Any] = _range(given)
    else:
        values = list(given) if isinstance(given, list | tuple | range) else [given]
    if not values or given is None:
        raise InputError("the axis has no values", "write [1, 2, 4], or {from: 1, to: 8, times: 2}")
    return list(map(_plain, values))


def _plain(value: Any) -> Any:
    """Turns a number that is quoted or has a unit into a plain one, for the table and plots."""
    with suppress(InputError):
        if isinstance(value, str) and "x" not in value:  # 0x0 is a pair, not hexadecimal
            return evaluate(value, {}, ANY_UNIT)
    return evaluate(value, {}) if isinstance(value, float) else value


def _range(given: Mapping[str, Any]) -> list[float]:
    """Returns the values of `{from, to, step}` or `{from, to, times}`, up to and including `to`."""
    bounds = {}
    for key, value in given.items():
        with under(key):
            if key not in _RANGE_KEYS:
                raise InputError("unknown key", suggest(key, _RANGE_KEYS))
            bounds[key] = evaluate(value, {}, ANY_UNIT)
    if not {"from", "to"} <= bounds.keys() or len(bounds) > 3:
        raise InputError(
            "a range has from, to, and step or times", "write {from: 1, to: 8, step: 1}"
        )
    first, last = bounds["from"], bounds["to"]
    step, times = bounds.get("step", 1), bounds.get("times")
    try:
        steps = (last - first) / step if times is None else math.log(last / first, times)
    except (ZeroDivisionError, ValueError):
        steps = -1
    if not 0 <= steps < math.inf:
        problem = f"it never gets from {first} to {last}"
        raise InputError(problem, "use a step or times that leads from one to the other")
    if steps >= _MOST_VALUES:
        problem = f"it has {int(steps) + 1:,} values, and a range may have {_MOST_VALUES:,}"
        raise InputError(problem, "use a larger step or times, or bring the ends closer")
    counts = range(math.floor(steps + 1e-9) + 1)
    values = [first * times**n if times else first + n * step for n in counts]
    return [value if isinstance(value, int) else float(f"{value:.12g}") for value in values]


@dataclass(frozen=True)
class Grid:
    """Numbers every combination of the axes' values, from 0."""

    axes: dict[str, list[Any]]
    groups: list[list[str]]  # axes that move together; most are alone

    @classmethod
    def of(cls, axes: dict[str, list[Any]], together: Sequence[Sequence[str]]) -> Self:
        """Returns the grid of `axes`, in which each group in `together` moves as one axis."""
        groups = {key: [key] for key in axes}
        for position, group in enumerate(together):
            with under("together", position):
                for key in group:
                    if key not in axes:
                        raise InputError(f"'{key}' is no axis", suggest(key, axes))
                    if len(groups.pop(key, ())) != 1:
                        raise InputError(f"'{key}' is listed twice", "join its groups into one")
                if len(lengths := {len(axes[key]) for key in group}) != 1:
                    problem = f"these axes have {sorted(lengths)} values"
                    raise InputError(problem, "give each the same number")
            groups[group[0]] = list(group)
        return cls(axes, [groups[key] for key in axes if key in groups])

    @property
    def shape(self) -> list[int]:
        return [len(self.axes[group[0]]) for group in self.groups]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def point(self, index: int) -> Point:
        """Returns each axis's value at the point numbered `index`. The last axis moves fastest."""
        positions: dict[str, int] = {}
        for group, length in reversed(list(zip(self.groups, self.shape, strict=True))):
            index, position = divmod(index, length)
            positions |= dict.fromkeys(group, position)
        return {key: values[positions[key]] for key, values in self.axes.items()}

    def index(self, positions: Sequence[int]) -> int:
        """Returns the number of the point that has these positions, one for each group."""
        return sum(
            position * math.prod(self.shape[group + 1 :])
            for group, position in enumerate(positions)
        )
