"""Cuts a lookup into passes, rounds and batches that fit the scratchpad.

A pass covers as many of a source's samples as the scratchpad can sum at once, and has one round
for each minibatch. In a round, the source removes repeats from each partition and sends what is
left to the owner in batches.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from shardsim.config.errors import CapacityError
from shardsim.config.integers import ceil_div, round_up
from shardsim.ops.sparse.entries import Entries, starts_run
from shardsim.ops.sparse.scratchpad import Scratchpad
from shardsim.tensors.dtypes import Ints

Places = Ints | slice  # in `Schedule.tokens`
Run = TypeVar("Run", Ints, range)

_WAVES = 8  # batches for each subcore in a round


@dataclass(frozen=True, eq=False, slots=True)
class RowBatch:
    """Describes the rows that one owner gathers and sends at once."""

    owner: int
    rows: int
    asks: dict[int, Places]  # for each source that needs them

    @property
    def unique(self) -> Places:
        return next(iter(self.asks.values()))


@dataclass(frozen=True)
class Schedule:
    given: Entries
    scratchpad: Scratchpad
    limits: tuple[int, int]  # on ids and unique ids in a partition

    @property
    def id_bytes(self) -> int:
        return self.scratchpad.id_bytes(*self.limits)

    @cached_property
    def passes(self) -> int:
        """Returns the number of passes over a source's samples.

        There are enough for the sums to fit, and for any ids that no minibatch could make fit.
        """
        given = self.given
        passes = self.scratchpad.passes(given.samples_per_core, self.id_bytes)
        while given.peaks[0] > self.limits[0]:
            samples = ceil_div(given.samples_per_core, passes)
            fullest = np.bincount(given.partitions * passes + given.samples // samples).max()
            if fullest <= self.limits[0]:
                break
            if samples == 1:
                problem = f"one bag has {fullest:,} ids on one core, and {self.limits[0]:,} fit"
                raise CapacityError(problem, "use smaller bags, or a larger scratchpad")
            passes *= 2
        return min(passes, max(given.samples_per_core, 1))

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
        """Returns the entries, partitioned by source, round and owner."""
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
        """Returns the unique tokens of each partition in turn."""
        return self.entries.tokens[self.entries.is_first]

    @cached_property
    def entry_starts(self) -> Ints:
        """Returns where the entries of each unique token begin, and where the last ends."""
        return np.append(np.flatnonzero(self.entries.is_first), len(self.entries.tokens))

    @cached_property
    def batch_rows(self) -> int:
        """Returns the most rows that a batch may have.

        A batch is small enough that subcores finish together, and that each has room for two.
        """
        core, unique = self.scratchpad.core, self.entries.unique_counts
        spread = ceil_div(int(unique.sum(axis=0).max(initial=0)), _WAVES * core.subcores)
        fitting = max(self.scratchpad.transit_rows // (2 * core.subcores), 1)
        return min(round_up(max(spread, 1), core.requests_in_flight), core.window_rows, fitting)

    @cached_property
    def partitions(self) -> Ints:
        """Returns the partition of each of `tokens`."""
        return self.entries.partitions[self.entries.is_first]

    def batches(self, source: int, round_: int) -> list[RowBatch]:
        """Returns the batches that a source asks for in a round, in sending order.

        Shared batches come first, in one order for all their sources.
        """
        cores, (shared, is_private) = self.entries.cores, self._shared
        first = (source * self.entries.minibatches + round_) * cores
        bounds = np.searchsorted(self.partitions, np.arange(first, first + cores + 1)).tolist()
        queues = []
        # Each source goes round the owners from a different start, so that they share the load.
        for owner in [*range(source + 1, cores), *range(source + 1)]:
            start, stop = bounds[owner], bounds[owner + 1]
            parts: list[tuple[int, Places]]
            if shared:
                parts = [
                    (len(p), p) for p in self._cut(start + np.flatnonzero(is_private[start:stop]))
                ]
            else:
                runs = self._cut(range(start, stop))
                parts = [(len(run), slice(run.start, run.stop)) for run in runs]
            queues.append([RowBatch(owner, rows, {source: places}) for rows, places in parts])
        private = [batch for turn in zip_longest(*queues) for batch in turn if batch]
        return shared.get((source, round_), []) + private

    def entry_count(self, unique: Places) -> int:
        if isinstance(unique, slice):
            return int(self.entry_starts[unique.stop] - self.entry_starts[unique.start])
        return int((self.entry_starts[unique + 1] - self.entry_starts[unique]).sum())

    def _cut(self, unique: Run) -> list[Run]:
        return [unique[at : at + self.batch_rows] for at in range(0, len(unique), self.batch_rows)]

    @cached_property
    def _shared(self) -> tuple[dict[tuple[int, int], list[RowBatch]], NDArray[np.bool_]]:
        """Returns the shared batches by source and round, and which of `tokens` are in none.

        A shared batch has rows that several sources on one chip need. There are none unless owners
        multicast.
        """
        core, shape = self.scratchpad.core, self.entries.counts.shape
        is_private = np.ones(len(self.tokens), bool)
        batches = defaultdict(list)
        if not core.multicast_rows or not len(self.tokens):
            return {}, is_private
        sources, rounds, owners = np.unravel_index(self.partitions, shape)
        chips, members = np.divmod(sources, core.count)
        places = (rounds * shape[0] + owners) * shape[0] + chips
        order = np.lexsort((self.tokens, places))
        starts = np.flatnonzero(starts_run(places[order]) | starts_run(self.tokens[order]))
        # Each row gets a mask, with a bit for each of the chip's sources that needs it.
        askers = np.bitwise_or.reduceat(1 << members[order], starts)
        several = np.flatnonzero(askers & (askers - 1))  # masks with two bits or more
        several = several[np.lexsort((askers[several], places[order[starts[several]]]))]
        alike = starts_run(places[order[starts[several]]]) | starts_run(askers[several])
        for group in np.split(several, np.flatnonzero(alike))[1:]:
            for rows in self._cut(starts[group]):
                asks = [order[rows + rank] for rank in range(int(askers[group[0]]).bit_count())]
                batch = RowBatch(
                    int(owners[asks[0][0]]), len(rows), {int(sources[a[0]]): a for a in asks}
                )
                for source, unique in zip(batch.asks, asks, strict=True):
                    batches[source, int(rounds[unique[0]])].append(batch)
                    is_private[unique] = False
        return batches, is_private

    @property
    def scratchpad_bytes(self) -> int:
        scratchpad, rows = self.scratchpad, int(self.entries.unique_counts.sum(axis=(0, 1)).max())
        transit_bytes = 2 * min(scratchpad.transit_rows, rows) * scratchpad.row_bytes
        return self.id_bytes + transit_bytes + self.samples_per_pass * scratchpad.sum_bytes
