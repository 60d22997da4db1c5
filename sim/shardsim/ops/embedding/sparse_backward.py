"""Runs `embedding_backward` on sparse cores, as a scatter with one id in each bag."""

from dataclasses import dataclass

import numpy as np

from shardsim.ops.embedding.gradient import Gradient
from shardsim.ops.plan import OUTPUT, Plan, Port, PortValues, Summary, Tensors
from shardsim.ops.sparse.scatter import Scatter
from shardsim.ops.sparse.scatter_kernels import start_scatters
from shardsim.runtime.launch import Launch
from shardsim.tensors.values import Values


@dataclass(frozen=True, eq=False)
class SparseBackward(Plan):
    scatter: Scatter
    gradient: Gradient

    def summarize(self) -> Summary:
        return Summary(
            tuple(self.floor.sparse_cores),
            flops=self.gradient.flops,
            imbalance=self.scatter.imbalance,
            host_bytes=self.gradient.host_bytes,
        )

    def kernels(self, launch: Launch, tensors: Tensors) -> None:
        start_scatters([self.scatter], tensors, launch)

    def compute(self, values: PortValues) -> dict[Port, Values]:
        """Returns the gradient, summed in order of position since the real order is unpublished."""
        sent = [samples for _, _, samples, _, _ in self.scatter.contributions()]
        positions = np.sort(np.concatenate([np.zeros(0, np.int64), *sent]))
        columns = [range(self.gradient.type.columns)]
        return {OUTPUT: self.gradient.summed(values["in_grad"], positions, columns)}
