"""Computes each op's values in turn, and checks them against the op's float64 reference."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from shardsim.config.progress import Progress
from shardsim.ops.plan import Port
from shardsim.planning.graph import Task, TaskGraph
from shardsim.planning.limits import check_room_for_values
from shardsim.results.fields import NumericError
from shardsim.tensors.dtypes import Array
from shardsim.tensors.values import Kept, Values


@dataclass
class Evaluation:
    outputs: dict[str, Values] = field(default_factory=dict)
    errors: dict[str, NumericError] = field(default_factory=dict)


def evaluate(graph: TaskGraph, progress: Progress) -> Evaluation:
    check_room_for_values(graph)
    evaluation = Evaluation()
    written: dict[str, Values] = {}
    for position, task in enumerate(graph.nodes):
        if task.is_inserted and not task.is_sequel:  # ops simply go on reading the original
            continue
        progress(f"Computing {task.name}", position / len(graph.nodes))
        operands, error = _Operands(graph, task, written), _ErrorSums()
        # Overflow and NaN are results to report, not faults.
        with graph.blaming(task), np.errstate(all="ignore"):
            by_port = task.plan.compute(operands)
            for expected in task.op.reference(task.context, operands):
                error.add(by_port[expected.port].rows(expected.rows), expected.values)
        outputs = {task.outputs[port]: values for port, values in by_port.items()}
        evaluation.outputs |= outputs
        if task.is_sequel:  # what it took over was no result yet
            del evaluation.outputs[next(iter(task.context.names.values()))]
        written |= {graph.aliases.get(name, name): values for name, values in outputs.items()}
        if outputs and not task.summary.is_given:
            evaluation.errors[task.name] = error.summary()
    return evaluation


class _Operands(Mapping[Port, Values]):
    """Gives one op's operands by port. Generated ones are kept only that long, to save memory."""

    def __init__(self, graph: TaskGraph, task: Task, written: dict[str, Values]) -> None:
        self._inputs, self._names, self._written = graph.inputs, task.context.names, written
        self._kept: dict[str, Values] = {}

    def __getitem__(self, port: Port) -> Values:
        name = self._names[port]
        if name not in self._kept:
            self._kept[name] = Kept(self._written.get(name) or self._inputs[name].values())
        return self._kept[name]

    def __iter__(self) -> Iterator[Port]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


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
