"""A planned optimizer step, and its values."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from shardsim.ops.base import Expected, Facts, Plan, Tensors
from shardsim.ops.sparse.lookup import PoolingPlan
from shardsim.ops.sparse.optimizers import Optimizer
from shardsim.ops.sparse.reference import weighted_sums
from shardsim.ops.sparse.scatter import Scatter
from shardsim.ops.sparse.stack import Feature
from shardsim.tensors.dtypes import Array, Ints, accumulator, convert, storage
from shardsim.tensors.values import Patched, Stored, Values, chunks

if TYPE_CHECKING:
    from shardsim.hardware.launch import Launch

_CHUNK_VALUES = 2**20


@dataclass(frozen=True)
class UpdatePlan(Plan):
    forward: PoolingPlan
    scatters: list[Scatter]
    gradients: dict[str, Feature]
    optimizer: Optimizer
    rate: float
    outputs: dict[str, str]  # by the table or slot that each is
    chosen: dict[str, Any]

    @property
    def facts(self) -> Facts:
        imbalance = max(scatter.imbalance for scatter in self.scatters)
        tables = 1 + len(self.optimizer.slots)
        rows = [(len(each.lookup.schedule.tokens) * tables, each.stack) for each in self.scatters]
        return Facts(
            self.forward.cores,
            self.chosen,
            self.forward.flops,
            imbalance=imbalance,
            requests=sum(3 * count for count, _ in rows),
            host_bytes=sum(count * stack.row_bytes for count, stack in rows),
        )

    def kernels(self, launch: "Launch") -> None:
        from shardsim.ops.sparse.scatter_kernels import start_scatters

        start_scatters(self.scatters, launch)

    def compute(self, tensors: Tensors) -> dict[str, Values]:
        from scipy.sparse import csr_array  # slow to import, and only values need it

        parts = defaultdict(list)
        for scatter in self.scatters:
            for written, feature, samples, rows, gains in scatter.contributions():
                parts[written.name].append((feature, samples, rows, gains))
        outputs: dict[str, Values] = {}
        for table in self._tables():
            olds = [tensors[name] for name in self._with_slots(table)]
            dtype, width = accumulator(olds[0].type.dtype), olds[0].type.columns
            touched = np.unique(
                np.concatenate([np.zeros(0, np.int64), *(p[2] for p in parts[table])])
            )
            news = [np.empty((len(touched), width), storage(old.type.dtype)) for old in olds]
            products = [
                (
                    csr_array(
                        (gains.astype(dtype), (np.searchsorted(touched, rows), samples)),
                        (len(touched), f.tensor.type.rows),
                    ),
                    _gradient(tensors, f).astype(dtype),
                )
                for f, samples, rows, gains in parts[table]
            ]
            for chunk in chunks(len(touched), width, _CHUNK_VALUES):
                gradient = reduce(np.add, (weights[chunk] @ matrix for weights, matrix in products))
                stepped = self._step(gradient, olds, touched[chunk], dtype)
                for new, old, values in zip(news, olds, stepped, strict=True):
                    new[chunk] = convert(values, old.type.dtype)
            for name, old, new in zip(self._with_slots(table), olds, news, strict=True):
                outputs[self.outputs[name]] = Patched(old, touched, new)
        return outputs

    def reference(self, tensors: Tensors) -> Iterator[Expected]:
        """Of the touched rows of the weights."""
        all_terms = list(self.forward.terms())
        for table in self._tables():
            terms = [each for each in all_terms if each.table == table]
            gradients = [_gradient(tensors, self.gradients[each.output]) for each in terms]
            firsts = np.cumsum([0, *map(len, gradients)])
            summands = (
                np.concatenate([each.rows for each in terms]),
                np.concatenate(
                    [each.samples + first for each, first in zip(terms, firsts, strict=False)]
                ),
                np.concatenate([each.weights for each in terms]),
            )
            stacked = Stored(np.concatenate([g.astype(np.float64) for g in gradients]), "f64")
            olds = [tensors[name] for name in self._with_slots(table)]
            for rows, gradient in weighted_sums(np.unique(summands[0]), stacked, summands):
                weights = self._step(gradient, olds, rows, np.dtype(np.float64))[0]
                yield Expected(self.outputs[table], rows, weights)

    def _tables(self) -> list[str]:
        return [table.name for scatter in self.scatters for table in scatter.stack.tables]

    def _with_slots(self, table: str) -> list[str]:
        return [dotted(table, slot) for slot in ("", *self.optimizer.slots)]

    def _step(
        self, gradient: Array, olds: list[Values], rows: Ints, dtype: np.dtype[Any]
    ) -> list[Array]:
        return self.optimizer.step(
            self.rate, gradient, *(old.rows(rows).astype(dtype) for old in olds)
        )


def _gradient(tensors: Tensors, feature: Feature) -> Array:
    assert feature.columns is not None
    return tensors[feature.name].matrix()[:, feature.columns.start : feature.columns.stop]


def dotted(*parts: str) -> str:
    return ".".join(filter(None, parts))
