"""Weighted sums of table rows in float64, with no partitions, dedup or schedule."""

from collections.abc import Callable, Iterator

import numpy as np

from shardsim.ops.base import Expected
from shardsim.tensors.dtypes import Array, Ints
from shardsim.tensors.values import Values, chunks

_CHUNK_VALUES = 2**22


def weighted_sums(
    output: str,
    samples: int,
    table: Values,
    terms: tuple[Ints, Ints, Array],
    transform: Callable[[Array], Array] | None = None,
) -> Iterator[Expected]:
    """`terms` are the sample, the table row and the weight of each term."""
    order = np.argsort(terms[0], kind="stable")
    sample, row, weight = (column[order] for column in terms)
    width = table.type.columns
    for group in chunks(samples, width, _CHUNK_VALUES):
        sums = np.zeros((group.stop - group.start) * width)
        first, last = np.searchsorted(sample, (group.start, group.stop))
        for chunk in chunks(last - first, width, _CHUNK_VALUES):
            at = slice(first + chunk.start, first + chunk.stop)
            distinct, which = np.unique(row[at], return_inverse=True)
            rows = table.rows(distinct).astype(np.float64)
            products = (transform(rows) if transform else rows)[which] * weight[at, None]
            cells = (sample[at, None] - group.start) * width + np.arange(width)
            sums += np.bincount(cells.ravel(), products.ravel(), len(sums))
        yield Expected(output, np.arange(group.start, group.stop), sums.reshape(-1, max(width, 1)))
