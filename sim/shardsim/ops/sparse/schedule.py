"""Cuts a lookup into passes, rounds and batches that fit the scratchpad.

A pass covers as many of a source's samples as the scratchpad can sum at once, and has one round
for each minibatch. In a round, the source removes repeats from each partition and sends what is
left to the owner in batches.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from shardsim.config.numbers import ceil_div
from shardsim.ops.sparse.entries import Entries, spans
from shardsim.ops.sparse.scratchpad import Scratchpad
from shardsim.results.records import TableResult
from shardsim.tensors.dtypes import Ints

_SMALLEST_BATCH_ROWS = 8


class Batch(NamedTuple):
    """Unique ids that one source asks of one owner in one message."""

    source: int
    owner: int
    first: int  # in `Schedule.tokens`
    rows: int
    entries: int


@dataclass(frozen=True)
class Schedule:
    given: Entries
    scratchpad: Scratchpad
    id_bytes: int

    @cached_property
    def passes(self) -> int:
        return self.scratchpad.passes(self.given.samples_per_core, self.id_bytes)

    @property
    def samples_per_pass(self) -> int:
        return max(ceil_div(self.given.samples_per_core, self.passes), 1)

    def samples_of(self, pass_: int) -> range:
        first = pass_ * self.samples_per_pass
        return range(first, min(first + self.samples_per_pass, self.given.samples_per_core))

    def rounds_of(self, pass_: int) -> range:
        return range(pass_ * self.given.minibatches, (pass_ + 1) * self.given.minibatches)

    @cached_property
    def entries(self) -> Entries:
        """Partitioned by source, round and owner."""
        given = self.given
        if self.passes == 1:
            return given
        source, within = np.divmod(given.partitions, given.minibatches * given.cores)
        pass_ = given.samples // self.samples_per_pass
        partitions = (source * self.passes + pass_) * given.minibatches * given.cores + within
        return given.regrouped(
            (given.cores, self.passes * given.minibatches, given.cores), partitions
        )

    @cached_property
    def tokens(self) -> Ints:
        """The unique ones of each partition in turn."""
        return self.entries.tokens[self.entries.is_first]

    @cached_property
    def entry_starts(self) -> Ints:
        """Where the entries of each unique token begin, and where the last ends."""
        return np.append(np.flatnonzero(self.entries.is_first), len(self.entries.tokens))

    @cached_property
    def batch_rows(self) -> int:
        """Small enough that every subcore gets some, and can hold two."""
        core, unique = self.scratchpad.core, self.entries.unique_counts
        spread = ceil_div(int(unique.sum(axis=0).max(initial=0)), core.subcores)
        fitting = max(self.scratchpad.transit_rows // (2 * core.subcores), 1)
        return min(max(spread, _SMALLEST_BATCH_ROWS), core.window_rows, fitting)

    @cached_property
    def _batches(self) -> tuple[Ints, Ints]:
        """A row for each batch, in sending order, and where each source's rounds begin."""
        unique, (cores, rounds, _) = self.entries.unique_counts.ravel(), self.entries.counts.shape
        counts = -(-unique // self.batch_rows)
        partition = np.repeat(np.arange(len(unique)), counts)
        turn = spans(np.zeros_like(counts), counts)
        first = (np.cumsum(unique) - unique)[partition] + turn * self.batch_rows
        rows = np.minimum(unique[partition] - turn * self.batch_rows, self.batch_rows)
        entries = self.entry_starts[first + rows] - self.entry_starts[first]
        source_round, owner = np.divmod(partition, cores)
        source = source_round // rounds
        # Each source goes round the owners from a different start, so that they share the load.
        order = np.lexsort(((owner - source - 1) % cores, turn, source_round))
        starts = np.append(0, np.cumsum(counts.reshape(-1, cores).sum(axis=1)))
        return np.stack([source, owner, first, rows, entries], axis=1)[order], starts

    def batches(self, source: int, round_: int) -> list[Batch]:
        table, starts = self._batches
        index = source * self.entries.minibatches + round_
        return list(map(Batch._make, table[starts[index] : starts[index + 1]].tolist()))

    def summary(self) -> TableResult:
        given, scratchpad = self.given, self.scratchpad
        ids_by_core = given.counts.sum(axis=(1, 2))
        rows_by_core = self.entries.unique_counts.sum(axis=(0, 1))
        transit_rows = min(scratchpad.transit_rows, int(rows_by_core.max()))
        return TableResult(
            ids=len(given.tokens),
            unique_ids=len(self.tokens),
            dedup_ratio=len(given.tokens) / len(self.tokens) if len(self.tokens) else 1,
            peak_ids_per_partition=int(given.counts.max()),
            peak_unique_ids_per_partition=int(given.unique_counts.max()),
            minibatches=given.minibatches,
            passes=self.passes,
            scratchpad_bytes=self.id_bytes
            + 2 * transit_rows * scratchpad.row_bytes
            + self.samples_per_pass * scratchpad.sum_bytes,
            imbalance=max(imbalance(ids_by_core), imbalance(rows_by_core)),
            ids_by_core=ids_by_core.tolist(),
            rows_by_core=rows_by_core.tolist(),
        )


def imbalance(loads: Ints) -> float:
    """The largest over the mean."""
    return float(loads.max() / loads.mean()) if loads.any() else 1.0
