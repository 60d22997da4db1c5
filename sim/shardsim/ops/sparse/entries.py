"""Holds a lookup's entries, partitioned as a SparseCore's host preprocessing leaves them.

An entry says that a sample of one core (the source) needs a row (the token) of one core (the
owner), times a gain. A partition is all that one source needs from one owner in one minibatch.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from shardsim.tensors.dtypes import Array, Ints


@dataclass(frozen=True)
class Entries:
    """Holds all entries of one lookup, as parallel arrays in order of partition."""

    counts: Ints  # [source, minibatch, owner]; the arrays below are in that order
    samples: Ints  # within the source
    tokens: Ints  # within the owner; equal ones are adjacent in a partition
    gains: Array
    samples_per_core: int

    @property
    def cores(self) -> int:
        return int(self.counts.shape[0])

    @property
    def minibatches(self) -> int:
        return int(self.counts.shape[1])

    @property
    def partitions(self) -> Ints:
        """Returns each entry's partition, as a flat index into `counts`."""
        return np.repeat(np.arange(self.counts.size), self.counts.ravel())

    @property
    def sources(self) -> Ints:
        """Returns each entry's source core."""
        return np.repeat(np.arange(self.cores), self.counts.sum(axis=(1, 2)))

    @property
    def peaks(self) -> tuple[int, int]:
        """Returns the most ids, and the most unique ids, that any one partition has."""
        return int(self.counts.max()), int(self.unique_counts.max())

    @cached_property
    def is_first(self) -> NDArray[np.bool_]:
        """Returns whether each entry is the first of its partition with its token."""
        return starts_run(self.partitions) | starts_run(self.tokens)

    @cached_property
    def unique_counts(self) -> Ints:
        """Returns the number of different tokens in each partition, shaped like `counts`."""
        counts = np.bincount(self.partitions[self.is_first], minlength=self.counts.size)
        return counts.reshape(self.counts.shape)

    def regrouped(self, counts_shape: tuple[int, ...], partitions: Ints) -> "Entries":
        """Returns the same entries moved to `partitions`, each of which is sorted by token."""
        keys = partitions * (self.tokens.max(initial=0) + 1) + self.tokens
        is_sorted = (keys[1:] >= keys[:-1]).all()
        order = slice(None) if is_sorted else np.argsort(keys, kind="stable")
        counts = np.bincount(partitions, minlength=np.prod(counts_shape)).reshape(counts_shape)
        return Entries(
            counts,
            self.samples[order],
            self.tokens[order],
            self.gains[order],
            self.samples_per_core,
        )


def starts_run(values: Array) -> NDArray[np.bool_]:
    """Returns whether each value is the first, or differs from the one before it."""
    starts = np.ones(len(values), bool)
    starts[1:] = values[1:] != values[:-1]
    return starts


def spans(starts: Ints, lengths: Ints) -> Ints:
    """Returns the ranges with those starts and lengths, joined into one array."""
    before = np.cumsum(lengths) - lengths
    joined: Ints = np.repeat(starts - before, lengths) + np.arange(lengths.sum())
    return joined
