"""A bounded Zipf distribution for any exponent from 0 up: P(id = k) goes as (k + 1)^-exponent."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from shardsim.tensors.dtypes import Ints

Floats = NDArray[np.float64]

_EXACT_RANKS = 2**14  # past these, ranks within 0.02% of each other share one probability
_TAIL_GROWTH = 1.0002


def ids(draws: Floats, exponent: float, high: int) -> Ints:
    """Returns the id, below `high`, at each of the quantiles in `draws`."""
    edges, cumulative = _steps(exponent, high)
    return np.minimum(np.interp(draws, cumulative, edges).astype(np.int64), high - 1)


@lru_cache(maxsize=32)
def _steps(exponent: float, high: int) -> tuple[Floats, Floats]:
    """Returns the edges of bins of ranks, and the cumulative probability at each edge."""
    edges = np.arange(min(high, _EXACT_RANKS) + 1, dtype=np.float64)
    if high > _EXACT_RANKS:
        count = int(np.log(high / _EXACT_RANKS) / np.log(_TAIL_GROWTH)) + 2
        edges = np.unique(np.append(edges, np.round(np.geomspace(_EXACT_RANKS, high, count))))
    middle_ranks = (edges[:-1] + edges[1:] + 1) / 2
    cumulative = np.append(0, np.cumsum(np.diff(edges) * middle_ranks**-exponent))
    return edges, cumulative / cumulative[-1]
