"""Holds the plan of an optimizer step, and computes its values."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from shardsim.ops.plan import OUTPUT, Plan, Port, PortValues, Summary, Tensors
from shardsim.ops.sparse.optimizers import Optimizer
from shardsim.ops.sparse.scatter import Scatter
from shardsim.ops.sparse.scatter_kernels import start_scatters
from shardsim.ops.sparse.stack import Feature
from shardsim.runtime.launch import Launch
from shardsim.tensors.dtypes import Array, Ints, accumulator, convert, storage
from shardsim.tensors.values import Patched, Values, chunks

_CHUNK_VALUES = 2**20

# A feature adds to a table's gradient through each entry's gradient row, table row and gain.
_Contribution = tuple[Feature, Ints, Ints, Array]


@dataclass(frozen=True, eq=False)
class UpdatePlan(Plan):
    scatters: list[Scatter]
    optimizer: Optimizer  # whose learning rate is a number

    def summarize(self) -> Summary:
        tables = 1 + len(self.optimizer.slots)
        rows = [(len(each.lookup.schedule.tokens) * tables, each.stack) for each in self.scatters]
        return Summary(
            tuple(self.floor.sparse_cores),
            flops=sum(scatter.lookup.flops for scatter in self.scatters),
            imbalance=max(scatter.imbalance for scatter in self.scatters),
            requests=sum(3 * count for count, _ in rows),
            host_bytes=sum(count * stack.row_bytes for count, stack in rows),
        )

    def kernels(self, launch: Launch, tensors: Tensors) -> None:
        start_scatters(self.scatters, tensors, launch)

    def compute(self, values: PortValues) -> dict[Port, Values]:
        outputs: dict[Port, Values] = {}
        for scatter in self.scatters:
            contributions = list(scatter.contributions())
            for index, table in enumerate(scatter.stack.tables):
                ports = [stack.tables[index].port for stack in (scatter.stack, *scatter.slots)]
                own = [each[1:] for each in contributions if each[0] is table]
                news = self._stepped(values, [values[port] for port in ports], own)
                outputs |= zip(map(output_of, ports), news, strict=True)
        return outputs

    def _stepped(
        self, values: PortValues, olds: list[Values], parts: list[_Contribution]
    ) -> list[Values]:
        """Returns a table and its slots after the step."""
        from scipy.sparse import csr_array  # slow to import, and only values need it

        dtype, width = accumulator(olds[0].type.dtype), olds[0].type.columns
        touched = np.unique(np.concatenate([np.zeros(0, np.int64), *(part[2] for part in parts)]))
        news = [np.empty((len(touched), width), storage(old.type.dtype)) for old in olds]
        products = [
            (
                csr_array(
                    (gains.astype(dtype), (np.searchsorted(touched, rows), samples)),
                    (len(touched), feature.type.rows),
                ),
                gradient_matrix(values, feature).astype(dtype),
            )
            for feature, samples, rows, gains in parts
        ]
        rate = self.optimizer.learning_rate
        assert not isinstance(rate, str)
        for chunk in chunks(len(touched), width, _CHUNK_VALUES):
            gradient = reduce(np.add, (weights[chunk] @ matrix for weights, matrix in products))
            before = (old.rows(touched[chunk]).astype(dtype) for old in olds)
            stepped = self.optimizer.step(rate, gradient, *before)
            for new, old, rows in zip(news, olds, stepped, strict=True):
                new[chunk] = convert(rows, old.type.dtype)
        return [Patched(old, touched, new) for old, new in zip(olds, news, strict=True)]


def gradient_matrix(values: PortValues, feature: Feature) -> Array:
    """Returns the columns of a gradient that belong to one feature."""
    assert feature.columns is not None
    return values[feature.port].matrix()[:, feature.columns.start : feature.columns.stop]


def output_of(port: Port) -> Port:
    """Returns the port of the output that overwrites the operand at a port."""
    return f"{OUTPUT}.{port}"
