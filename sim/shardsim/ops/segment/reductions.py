"""What each reduction makes of a segment's rows, taken in order and rounded at every step."""

from dataclasses import dataclass

import numpy as np

from shardsim.ops.common import reduce_in_order
from shardsim.tensors.dtypes import Array, Ints


@dataclass(frozen=True)
class Reduction:
    kind: str
    sorted: bool

    def __call__(self, rows: Array, segments: Ints, count: int) -> Array:
        sizes = np.bincount(segments, minlength=count)[:, None]
        if self.kind in ("max", "min"):
            sign = 1 if self.kind == "max" else -1
            extremes = sign * self._largest(sign * rows, segments, count)
            return np.where(sizes == 0, 0, extremes) if self.sorted else extremes
        totals = np.full((count, rows.shape[1]), self.kind == "prod", rows.dtype)
        reduce_in_order(np.multiply if self.kind == "prod" else np.add, totals, segments, rows)
        return totals / np.maximum(sizes, 1).astype(rows.dtype) if self.kind == "mean" else totals

    def _largest(self, rows: Array, segments: Ints, count: int) -> Array:
        """Sorted, NaN is skipped. Unsorted, NaN and numbers replace each other."""
        totals = np.full((count, rows.shape[1]), -np.finfo(rows.dtype).max)
        if not self.sorted and np.isnan(rows).any():
            turns = np.arange(len(rows))[:, None]
            last_nan = np.full(totals.shape, -1)
            reduce_in_order(np.maximum, last_nan, segments, np.where(np.isnan(rows), turns, -1))
            totals[last_nan >= 0] = np.nan
            rows = np.where(turns > last_nan[segments], rows, np.nan)
        reduce_in_order(np.fmax, totals, segments, rows)
        return totals

    def exact(self, rows: Array, segments: Ints, count: int) -> Array:
        """Sums and products in float64. An extreme is never rounded, so it has no better form."""
        if self.kind in ("max", "min"):
            return self(rows, segments, count)
        order = np.argsort(segments, kind="stable")
        present, starts, sizes = np.unique(segments[order], return_index=True, return_counts=True)
        totals = np.full((count, rows.shape[1]), float(self.kind == "prod"))
        function = np.multiply if self.kind == "prod" else np.add
        totals[present] = function.reduceat(rows[order], starts, dtype=np.float64)
        if self.kind == "mean":
            totals[present] /= sizes[:, None]
        return totals
