"""`embedding` and `embedding_backward` on sparse cores, as lookups with one id in each bag."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from shardsim.ops.base import ROWS, Expected, Facts, Plan, Site, Tensors
from shardsim.ops.embedding.dense_forward import gathered
from shardsim.ops.embedding.gradient import Gradient
from shardsim.ops.regions import batch_axis
from shardsim.ops.sparse.bags import Bags
from shardsim.ops.sparse.lookup import LookupPlan
from shardsim.ops.sparse.preprocess import Preprocessor, stack_of
from shardsim.ops.sparse.scatter import Scatter
from shardsim.tensors.dtypes import Ints
from shardsim.tensors.memory import Memory
from shardsim.tensors.tensor import Tensor
from shardsim.tensors.values import Values

if TYPE_CHECKING:
    from shardsim.hardware.launch import Launch


def plan_forward(site: Site, ids: Ints, weight: str, table: Tensor, out: Tensor) -> Plan:
    stack = stack_of(site, {weight: table}, {site.name: out})
    lookup, _ = Preprocessor(site, stack).lookup([("", [(0, Bags.single(ids))])])
    cores = tuple(site.floor.sparse_cores)
    return SparseForward([replace(lookup, pools=False)], cores, {"engine": "sparse"}, ids.ravel())


def plan_backward(site: Site, gradient: Gradient, memory: Memory) -> Plan:
    grad = site.operand(
        gradient.in_grad, ROWS, split_axis=batch_axis(site.type_of(gradient.in_grad))
    )
    out = site.output(gradient.type, memory.filled_from(ROWS), split_axis=0)
    stack = stack_of(site, {site.name: out}, {gradient.in_grad: grad})
    bags = Bags.single(gradient.ids, gradient.padding)
    lookup, _ = Preprocessor(site, stack).lookup([("", [(0, bags)])])
    return SparseBackward(Scatter(lookup, stack), gradient, tuple(site.floor.sparse_cores))


@dataclass(frozen=True)
class SparseForward(LookupPlan):
    ids: Ints

    def reference(self, tensors: Tensors) -> Iterator[Expected]:
        stack = self.lookups[0].stack
        return gathered(stack.features[0].name, tensors[stack.tables[0].name], self.ids)


@dataclass(frozen=True)
class SparseBackward(Plan):
    scatter: Scatter
    gradient: Gradient
    cores: tuple[int, ...]

    @property
    def facts(self) -> Facts:
        chosen = {"engine": "sparse", "accumulate": self.gradient.accumulate}
        flops = len(self.gradient.positions) * self.gradient.type.columns
        tables = self.scatter.lookup.summaries()
        return Facts(
            self.cores,
            chosen,
            flops,
            imbalance=self.scatter.imbalance,
            tables=tables,
            host_bytes=self.gradient.host_bytes,
        )

    def kernels(self, launch: "Launch") -> None:
        from shardsim.ops.sparse.scatter_kernels import start_scatters

        start_scatters([self.scatter], launch)

    def compute(self, tensors: Tensors) -> dict[str, Values]:
        """The real order of additions is unpublished, so they are rounded in order of position."""
        sent = [samples for _, _, samples, _, _ in self.scatter.contributions()]
        positions = np.sort(np.concatenate([np.zeros(0, np.int64), *sent]))
        return self.gradient.values(tensors, positions, [range(self.gradient.type.columns)])

    def reference(self, tensors: Tensors) -> Iterator[Expected]:
        return self.gradient.reference(tensors)
