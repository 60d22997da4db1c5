"""Runs a lookup backwards, so that gradients travel from the sources to the rows' owners.

Each minibatch is cut by token into as many rounds as it takes for what an owner receives in one
round to fit its landing area. So a row is met in exactly one round, and is updated once.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from shardsim.config.integers import ceil_div
from shardsim.ops.common import telling_imbalance
from shardsim.ops.sparse.entries import Entries, spans
from shardsim.ops.sparse.lookup import Lookup
from shardsim.ops.sparse.stack import Feature, Stack, StackedTable
from shardsim.tensors.dtypes import Array, Ints


@dataclass(frozen=True)
class Scatter:
    lookup: Lookup
    stack: Stack  # its features are the gradients, and its tables are written
    slots: list[Stack] = field(default_factory=list)  # an optimizer's, laid out like the tables
    instructions: int | None = None  # for each value of an update; None to overwrite zeros instead

    @property
    def slices(self) -> int:
        """Returns the number of rounds in a minibatch."""
        return self.entries.minibatches // self.lookup.schedule.given.minibatches

    @property
    def keeps_gradients(self) -> bool:
        """Tells whether a source's gradients all fit the scratchpad, and so are read only once."""
        return self.lookup.schedule.passes == 1

    @cached_property
    def entries(self) -> Entries:
        """Returns the entries, partitioned by source, round and owner."""
        given, cores = self.lookup.schedule.given, self.stack.cores
        room = max(self.lookup.schedule.scratchpad.transit_rows, cores)
        place, tokens = given.partitions % (given.minibatches * cores), given.tokens
        slices = max(ceil_div(int(given.unique_counts.sum(axis=0).max()), room), 1)
        while True:
            cells = (place * slices + tokens % slices)[given.is_first]
            if np.bincount(cells, minlength=1).max() <= room:
                break
            slices += max(slices // 8, 1)
        source_minibatch, owner = np.divmod(given.partitions, cores)
        partitions = (source_minibatch * slices + tokens % slices) * cores + owner
        return given.regrouped((cores, given.minibatches * slices, cores), partitions)

    @cached_property
    def _starts(self) -> Ints:
        return np.append(0, self.entries.counts.cumsum())

    def samples(self, source: int, round_: int) -> Ints:
        """Returns the distinct samples whose gradients a source needs in a round."""
        first = (source * self.entries.minibatches + round_) * self.stack.cores
        return np.unique(
            self.entries.samples[self._starts[first] : self._starts[first + self.stack.cores]]
        )

    def tokens(self, owner: int, round_: int) -> Ints:
        """Returns the distinct tokens that an owner writes in a round."""
        cores = self.stack.cores
        partitions = (np.arange(cores) * self.entries.minibatches + round_) * cores + owner
        at = spans(self._starts[partitions], self.entries.counts.ravel()[partitions])
        return np.unique(self.entries.tokens[at])

    @property
    def imbalance(self) -> float:
        counts = self.entries.counts.sum(axis=(1, 2)), self.entries.unique_counts.sum(axis=(0, 1))
        zeroed_rows = self.stack.tables[0].tokens if self.instructions is None else 0
        return telling_imbalance(*(each + zeroed_rows for each in counts))

    def contributions(self) -> Iterator[tuple[StackedTable, Feature, Ints, Ints, Array]]:
        """Yields what each feature adds to its table's gradient.

        That is the table, the feature, and each entry's gradient row, table row and gain.
        """
        stack, entries = self.stack, self.entries
        sources, owners = entries.sources, entries.partitions % stack.cores
        for feature in stack.features:
            offsets = entries.samples - feature.first_sample
            at = np.flatnonzero((offsets >= 0) & (offsets < feature.samples))
            for table, _ in stack.by_table(entries.tokens[at[:1]]):
                rows = table.rows(owners[at], entries.tokens[at], stack.cores)
                yield (
                    table,
                    feature,
                    sources[at] * feature.samples + offsets[at],
                    rows,
                    entries.gains[at],
                )
