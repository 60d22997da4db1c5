"""Computes each op's values in turn, and checks them against the op's float64 reference."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from shardsim.config.errors import under
from shardsim.results.records import NumericError
from shardsim.simulation.agenda import Agenda, Progress
from shardsim.simulation.limits import check_room_for_values
from shardsim.tensors.dtypes import Array
from shardsim.tensors.values import Kept, Values


@dataclass
class Evaluation:
    outputs: dict[str, Values] = field(default_factory=dict)
    errors: dict[str, NumericError] = field(default_factory=dict)


def evaluate(agenda: Agenda, progress: Progress) -> Evaluation:
    check_room_for_values(agenda)
    evaluation = Evaluation()
    written: dict[str, Values] = {}
    for position, task in enumerate(agenda.tasks):
        if task.inserted:  # it changes no value, so ops simply go on reading the original
            continue
        progress(f"Computing {task.name}", position / len(agenda.tasks))
        operands, error = _Operands(agenda, written), _ErrorSums()
        # Overflow and NaN are results to report, not faults.
        with (
            agenda.workload.document.locating(),
            under("ops", task.name),
            np.errstate(all="ignore"),
        ):
            outputs = task.plan.compute(operands)
            for expected in task.plan.reference(operands):
                error.add(outputs[expected.output].rows(expected.rows), expected.values)
        evaluation.outputs |= outputs
        written |= {agenda.aliases.get(name, name): values for name, values in outputs.items()}
        if outputs and not task.facts.is_given:
            evaluation.errors[task.name] = error.summary()
    return evaluation


class _Operands(Mapping[str, Values]):
    """The current values by name. Generated ones are kept for one op, to bound host memory."""

    def __init__(self, agenda: Agenda, written: dict[str, Values]) -> None:
        self._agenda, self._written = agenda, written
        self._kept: dict[str, Values] = {}

    def __getitem__(self, name: str) -> Values:
        name = self._agenda.aliases.get(name, name)
        if name not in self._kept:
            self._kept[name] = Kept(self._written.get(name) or self._agenda.inputs[name].values())
        return self._kept[name]

    def __iter__(self) -> Iterator[str]:
        return iter({**self._agenda.inputs, **self._written})

    def __len__(self) -> int:
        return len({**self._agenda.inputs, **self._written})


@dataclass
class _ErrorSums:
    count: int = 0
    max_abs: float = 0
    nonfinite_mismatches: int = 0
    # Sums are taken about the first expected value and over a scale, so that they neither cancel
    # nor overflow.
    origin: float = 0
    scale: float = 1
    sums: Array = field(default_factory=lambda: np.zeros(7))

    def add(self, computed: Array, expected: Array) -> None:
        got, want = computed.astype(np.float64).ravel(), expected.astype(np.float64).ravel()
        finite = np.isfinite(got) & np.isfinite(want)
        if not finite.all():
            same = (got == want) | (np.isnan(got) & np.isnan(want))
            self.nonfinite_mismatches += int(np.count_nonzero(~finite & ~same))
            got, want = got[finite], want[finite]
        if not len(want):
            return
        if not self.count:
            self.origin, self.scale = want[0], np.abs(want).max() or 1
        self.count += len(want)
        self.max_abs = max(self.max_abs, float(np.abs(got - want).max()))
        x, y = (got - self.origin) / self.scale, (want - self.origin) / self.scale
        miss, size = (got - want) / self.scale, want / self.scale
        self.sums += (miss @ miss, size @ size, x.sum(), y.sum(), x @ x, y @ y, x @ y)

    def summary(self) -> NumericError:
        miss, size, x, y, xx, yy, xy = self.sums.tolist()
        n = max(self.count, 1)
        spread = math.sqrt(max(xx - x * x / n, 0)) * math.sqrt(max(yy - y * y / n, 0))
        relative = math.sqrt(miss / size) if size else math.nan
        correlation = min(max((xy - x * y / n) / spread, -1), 1) if spread else math.nan
        if self.max_abs == 0:
            relative, correlation = 0, 1
        return NumericError(
            max_abs=min(self.max_abs, np.finfo(np.float64).max),
            relative=relative if math.isfinite(relative) else None,
            correlation=correlation if math.isfinite(correlation) else None,
            nonfinite_mismatches=self.nonfinite_mismatches,
        )
