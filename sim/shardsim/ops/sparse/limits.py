"""Sets the limits on ids and unique ids in a partition, and deals with the ids beyond them."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from shardsim.config.errors import CapacityError, under
from shardsim.ops.sparse.csr_buffers import CsrLayout
from shardsim.ops.sparse.entries import Entries
from shardsim.ops.sparse.scratchpad import Scratchpad
from shardsim.tensors.dtypes import Ints

OnOverflow = Literal["error", "minibatch", "drop"]

KEYS = ("max_ids_per_partition", "max_unique_ids_per_partition")
_NOUNS = ("ids", "unique ids")
_BUCKET_BITS = 6
BUCKETS = 2**_BUCKET_BITS


@dataclass(frozen=True)
class PeakIds:
    """Counts the ids and unique ids of one batch's fullest partition, and of its fullest bucket."""

    whole: tuple[int, int]
    bucket: tuple[int, int]

    @classmethod
    def of(cls, entries: Entries) -> Self:
        ids, unique = _bucket_counts(entries).max(axis=(1, 2)).tolist()
        return cls(entries.peaks, (ids, unique))


@dataclass(frozen=True)
class IdLimits:
    """Holds the limits on ids and unique ids in a partition, and the remedy for an overflow."""

    values: tuple[int, int]
    remedy: OnOverflow | Literal["passes"]  # for a batch that goes past them
    fitting: tuple[int, int]  # the least that take every batch
    needs_minibatches: bool  # even so, because the peaks are too much for the scratchpad

    @classmethod
    def settle(
        cls,
        given: tuple[int | None, int | None],
        on_overflow: OnOverflow,
        seen: dict[str, PeakIds],
        scratchpad: Scratchpad,
        layout: CsrLayout,
    ) -> Self:
        """Returns limits for the batches seen, and refuses an overflow that has no remedy.

        A limit left to `auto` is the peak seen or, if that is too much, what fits.
        """
        peaks = _worst([peak.whole for peak in seen.values()])
        least = _worst([peak.bucket for peak in seen.values()])
        values, fitting = (
            _within(each, peaks, least, scratchpad) for each in (given, (None, None))
        )
        limits = cls(values, on_overflow, fitting, fitting != peaks)
        given_keys = [key for key, limit in zip(KEYS, given, strict=True) if limit]
        with under(*given_keys[:1]):
            scratchpad.check(*values, remedy="use lower limits")
        over = [axis for axis in range(2) if peaks[axis] > values[axis]]
        chosen = [axis for axis in over if given[axis]]
        if chosen and on_overflow == "error":
            raise limits._overflow(chosen[0], {file: peak.whole for file, peak in seen.items()})
        if not over or (chosen and on_overflow == "drop"):
            return limits
        if layout == "per_core":
            raise CapacityError("the ids need minibatches", "use packed", "layout")
        if unsplittable := [axis for axis in over if least[axis] > values[axis]]:
            axis = unsplittable[0]
            if not any(given):
                return replace(limits, remedy="passes")
            raise CapacityError(
                f"even one of the {BUCKETS} id buckets has {least[axis]} {_NOUNS[axis]} in a "
                f"partition, against a limit of {values[axis]}, and a minibatch cannot split it",
                f"use {least[axis]} or more, or auto for both limits",
                KEYS[axis],
            )
        return replace(limits, remedy="minibatch")

    def apply(self, entries: Entries) -> tuple[Entries, Ints]:
        """Returns the entries within the limits, and the positions of any that were dropped."""
        fits = all(peak <= limit for peak, limit in zip(entries.peaks, self.values, strict=True))
        if self.remedy == "drop" and not fits:
            return self._dropping(entries)
        if self.remedy == "minibatch" and not fits:
            entries = self._split(entries)
        return entries, np.zeros(0, np.int64)

    def _overflow(self, axis: int, peaks: dict[str, tuple[int, int]]) -> CapacityError:
        file = max(peaks, key=lambda name: peaks[name][axis])
        where = f" of {file}" if file else ""
        others = (
            "with on_overflow: minibatch"
            if self.needs_minibatches
            else "or on_overflow: minibatch or drop"
        )
        return CapacityError(
            f"a partition{where} has {peaks[file][axis]} {_NOUNS[axis]}, against a limit of "
            f"{self.values[axis]}",
            f"use {KEYS[0]}: {self.fitting[0]} and {KEYS[1]}: {self.fitting[1]}, {others}",
            KEYS[axis],
        )

    def _dropping(self, entries: Entries) -> tuple[Entries, Ints]:
        """Returns the entries that are kept, and the positions of those that are dropped.

        As in JAX, each partition loses its highest tokens first.
        """
        partitions = entries.partitions
        ids, unique = entries.counts.ravel(), entries.unique_counts.ravel()
        position = np.arange(len(partitions)) - (ids.cumsum() - ids)[partitions]
        rank = entries.is_first.cumsum() - 1 - (unique.cumsum() - unique)[partitions]
        kept = (position < self.values[0]) & (rank < self.values[1])
        counts = np.bincount(partitions[kept], minlength=len(ids)).reshape(entries.counts.shape)
        arrays = entries.samples[kept], entries.tokens[kept], entries.gains[kept]
        return Entries(counts, *arrays, entries.samples_per_core), np.flatnonzero(~kept)

    def _split(self, entries: Entries) -> Entries:
        """Returns the entries in minibatches of consecutive buckets, cut alike on every core."""
        counts, limits = _bucket_counts(entries), np.array(self.values)[:, None]
        minibatch_of, filled = [], np.zeros_like(counts[..., 0])
        minibatch = 0
        for bucket in range(BUCKETS):
            filled += counts[..., bucket]
            if (filled > limits).any():
                minibatch, filled = minibatch + 1, counts[..., bucket].copy()
            minibatch_of.append(minibatch)
        cores, minibatches = entries.cores, minibatch + 1
        source, owner = np.divmod(entries.partitions, cores)
        rounds = source * minibatches + np.array(minibatch_of)[_buckets(entries.tokens)]
        return entries.regrouped((cores, minibatches, cores), rounds * cores + owner)


def _buckets(tokens: Ints) -> Ints:
    """Returns each token's bucket by Fibonacci hashing, which spreads runs of ids evenly."""
    return (tokens * 0x9E3779B1 & 0xFFFFFFFF) >> (32 - _BUCKET_BITS)


def _bucket_counts(entries: Entries) -> Ints:
    """Returns the numbers of ids and of unique ids, by partition and bucket."""
    cells, size = entries.partitions * BUCKETS + _buckets(entries.tokens), entries.counts.size
    counts = [
        np.bincount(each, minlength=size * BUCKETS) for each in (cells, cells[entries.is_first])
    ]
    return np.stack(counts).reshape(2, size, BUCKETS)


def _worst(pairs: list[tuple[int, int]]) -> tuple[int, int]:
    return max(1, *(ids for ids, _ in pairs)), max(1, *(unique for _, unique in pairs))


def _within(
    given: tuple[int | None, int | None],
    peaks: tuple[int, int],
    least: tuple[int, int],
    scratchpad: Scratchpad,
) -> tuple[int, int]:
    """Returns the given limits, and for the others the peaks, scaled down alike until they fit.

    A partition has no more unique ids than ids, so a higher limit on them would be wasted.
    """
    ids = given[0] or peaks[0]
    unique = min(given[1] or peaks[1], ids)
    fixed_bytes = scratchpad.id_bytes(ids if given[0] else 0, unique if given[1] else 0)
    free_bytes = scratchpad.id_bytes(ids, unique) - fixed_bytes
    share = (scratchpad.id_room_bytes - fixed_bytes) / max(free_bytes, 1)
    if share >= 1:
        return ids, unique
    if not any(given):
        # What a single bucket needs comes first. If even that is too much, passes split the ids.
        spare_bytes = scratchpad.id_room_bytes - scratchpad.id_bytes(*least)
        if spare_bytes < 0:
            largest = max(scratchpad.largest_limit, 1)
            return largest, largest
        share = spare_bytes / (free_bytes - scratchpad.id_bytes(*least))
        return least[0] + int(share * (ids - least[0])), least[1] + int(share * (unique - least[1]))
    if not given[0]:
        ids = max(int(ids * share), 1)
    if not given[1]:
        unique = max(int(unique * share), 1)
    return ids, unique
