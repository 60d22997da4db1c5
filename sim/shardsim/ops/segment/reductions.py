"""Reduces a segment's rows, taking them in order and rounding at each step."""

from dataclasses import dataclass

import numpy as np

from shardsim.ops.common import reduce_in_order
from shardsim.tensors.dtypes import Array, Ints


@dataclass(frozen=True)
class Reduction:
    """Holds a reduction such as sum or max, and whether it follows the rules for sorted ids."""

    kind: str
    sorted: bool

    @property
    def _combine(self) -> np.ufunc:
        return np.multiply if self.kind == "prod" else np.add

    @property
    def _identity(self) -> int:
        return 1 if self.kind == "prod" else 0

    def __call__(self, rows: Array, segments: Ints, count: int) -> Array:
        """Returns a row for each of `count` segments. `segments` gives each row's segment."""
        sizes = np.bincount(segments, minlength=count)[:, None]
        if self.kind in ("max", "min"):
            sign = 1 if self.kind == "max" else -1
            extremes = sign * self._largest(sign * rows, segments, count)
            return np.where(sizes == 0, 0, extremes) if self.sorted else extremes
        totals = np.full((count, rows.shape[1]), self._identity, rows.dtype)
        reduce_in_order(self._combine, totals, segments, rows)
        return totals / np.maximum(sizes, 1).astype(rows.dtype) if self.kind == "mean" else totals

    def _largest(self, rows: Array, segments: Ints, count: int) -> Array:
        """Returns the largest value in each column of each segment.

        NaN is skipped, except that with unsorted ids a NaN in a segment's last row is its result.
        """
        totals = np.full((count, rows.shape[1]), -np.finfo(rows.dtype).max)
        reduce_in_order(np.fmax, totals, segments, rows)
        if not self.sorted:
            present, from_end = np.unique(segments[::-1], return_index=True)
            totals[present] = np.where(np.isnan(rows[::-1][from_end]), np.nan, totals[present])
        return totals

    def exact(self, rows: Array, segments: Ints, count: int) -> Array:
        """Returns the reference result, with sums and products in float64.

        A maximum or minimum is never rounded, so it is its own reference.
        """
        if self.kind in ("max", "min"):
            return self(rows, segments, count)
        order = np.argsort(segments, kind="stable")
        present, starts, sizes = np.unique(segments[order], return_index=True, return_counts=True)
        totals = np.full((count, rows.shape[1]), self._identity, np.float64)
        totals[present] = self._combine.reduceat(rows[order], starts, dtype=np.float64)
        if self.kind == "mean":
            totals[present] /= sizes[:, None]
        return totals
