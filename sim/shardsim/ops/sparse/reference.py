"""Computes weighted sums of rows in float64, with no partitions, dedup or schedule."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from shardsim.ops.plan import Port
from shardsim.tensors.dtypes import Array, Ints
from shardsim.tensors.values import Values, chunks

_CHUNK_VALUES = 2**20


@dataclass(frozen=True)
class Terms:
    """Holds a lookup's terms. Each adds weight * table[row] to output[sample]."""

    output: Port
    table: Port
    samples: Ints
    rows: Ints
    weights: Array


def weighted_sums(
    targets: Ints,
    matrix: Values,
    summands: tuple[Ints, Ints, Array],
    transform: Callable[[Array], Array] | None = None,
) -> Iterator[tuple[Ints, Array]]:
    """Yields the sorted `targets` a chunk at a time, each chunk with its sums.

    `summands` are the target, the row of `matrix` and the weight of each term. Any `transform` is
    applied to the rows before they are weighted.
    """
    order = np.argsort(summands[0], kind="stable")
    target, row, weight = (column[order] for column in summands)
    target_index = np.searchsorted(targets, target)
    width = matrix.type.columns
    for group in chunks(len(targets), width, _CHUNK_VALUES):
        sums = np.zeros((group.stop - group.start) * width)
        first, last = np.searchsorted(target_index, (group.start, group.stop))
        for chunk in chunks(last - first, width, _CHUNK_VALUES):
            at = slice(first + chunk.start, first + chunk.stop)
            distinct, which = np.unique(row[at], return_inverse=True)
            rows = matrix.rows(distinct).astype(np.float64)
            products = (transform(rows) if transform else rows)[which] * weight[at, None]
            cells = (target_index[at, None] - group.start) * width + np.arange(width)
            sums += np.bincount(cells.ravel(), products.ravel(), len(sums))
        yield targets[group], sums.reshape(-1, width)
