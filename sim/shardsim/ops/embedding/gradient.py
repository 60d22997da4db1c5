"""Computes `embedding_backward`, by adding each gradient row to the row that its id names."""

from dataclasses import dataclass

import numpy as np

from shardsim.ops.common import reduce_in_order
from shardsim.ops.sparse.entries import starts_run
from shardsim.tensors.dtypes import TILE, Array, DTypeName, Ints, convert, storage
from shardsim.tensors.values import Patched, TensorType, Values, Zeros


@dataclass(frozen=True)
class Gradient:
    type: TensorType
    ids: Ints
    padding: int | None
    accumulate: DTypeName
    truncates: bool  # as Tensix does when it stores a bf16 sum

    @property
    def positions(self) -> Ints:
        """Returns the positions of the ids that get a gradient."""
        return np.flatnonzero(self.ids != (-1 if self.padding is None else self.padding))

    @property
    def flops(self) -> int:
        return len(self.positions) * self.type.columns

    @property
    def host_bytes(self) -> int:
        """Returns the room for the gradients and their sums, each of which is held in two types."""
        return 16 * len(self.ids) * self.type.columns

    def summed(self, in_grad: Values, positions: Ints, columns: list[range]) -> Values:
        """Returns the table's gradient in `columns`, adding the rows at `positions` in order."""
        touched, targets = np.unique(self.ids[positions], return_inverse=True)
        rows = in_grad.rows(positions)
        if self.truncates and self.accumulate == "bf16":
            sums = self._truncated_sums(rows.astype(np.float32), targets, positions, len(touched))
        else:
            sums = np.zeros((len(touched), self.type.columns), storage(self.accumulate))
            reduce_in_order(np.add, sums, targets, convert(rows, self.accumulate))
        covered = np.zeros_like(sums)
        for part in columns:
            covered[:, part.start : part.stop] = sums[:, part.start : part.stop]
        return Patched(Zeros(self.type), touched, convert(covered, self.type.dtype))

    def _truncated_sums(self, rows: Array, targets: Ints, positions: Ints, count: int) -> Array:
        """Returns each row's sum, truncated to bf16 after every addition.

        Every row's first addition is done at once, then every row's second, and so on.
        """
        from shardsim.tensors import rounding  # it imports Numba

        order = np.argsort(targets, kind="stable")
        ranks = np.arange(len(order)) - np.flatnonzero(starts_run(targets[order]))[targets[order]]
        # A row is written back after its last addition from each group of 32 ids.
        new_visit = starts_run(targets[order]) | starts_run(positions[order] // TILE)
        written_back = np.append(new_visit[1:], True)[: len(order)]
        sums = np.zeros((count, rows.shape[1]), np.float32)
        by_rank = np.argsort(ranks, kind="stable")
        for turn in np.split(by_rank, np.flatnonzero(starts_run(ranks[by_rank])))[1:]:
            at = targets[order[turn]]
            sums[at] = rounding.truncate(sums[at] + rows[order[turn]], fraction_bits=7)
            if self.type.dtype == "bfp8":
                at = at[written_back[turn]]
                sums[at] = rounding.round_in_packer(sums[at], magnitude_bits=7)
        return sums
