"""The limits on ids and unique ids in a partition, and what happens to ids beyond them."""

from dataclasses import dataclass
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
class Needs:
    """The ids and unique ids of one batch's fullest partition, and of its fullest bucket."""

    whole: tuple[int, int]
    bucket: tuple[int, int]


@dataclass(frozen=True)
class Limits:
    values: tuple[int, int]
    on_overflow: OnOverflow
    peaks: tuple[int, int]  # over all batches

    @staticmethod
    def needs(entries: Entries) -> Needs:
        ids, unique = _bucket_counts(entries).max(axis=(1, 2)).tolist()
        return Needs(entries.peaks, (ids, unique))

    @classmethod
    def settle(
        cls,
        given: tuple[int | None, int | None],
        on_overflow: OnOverflow,
        seen: dict[str, Needs],
        scratchpad: Scratchpad,
        layout: CsrLayout,
    ) -> Self:
        """A limit left to `auto` is the peak seen or, if that is too much, what fits."""
        peaks = _worst([needs.whole for needs in seen.values()])
        least = _worst([needs.bucket for needs in seen.values()])
        ids = given[0] or max(peaks[0], 1)
        values = ids, given[1] or min(max(peaks[1], 1), ids)
        shrinks = None in given and scratchpad.id_bytes(*values) > scratchpad.id_room_bytes
        if shrinks:
            share = scratchpad.id_room_bytes / scratchpad.id_bytes(*values)
            ids, unique = (
                g or max(int(v * share), low)
                for g, v, low in zip(given, values, least, strict=True)
            )
            values = ids, unique
        with under(*KEYS[:1] if given[0] else KEYS[1:] if given[1] else ()):
            remedy = "use lower limits" if any(given) else "use a smaller batch or more cores"
            scratchpad.check(*values, remedy=remedy)
        if on_overflow == "error":
            for axis in range(2):
                if given[axis] and peaks[axis] > values[axis]:
                    raise _overflow(
                        axis, values[axis], peaks, {f: n.whole for f, n in seen.items()}
                    )
        if shrinks and on_overflow != "minibatch" and not (any(given) and on_overflow == "drop"):
            on_overflow = "minibatch"
        limits = cls(values, on_overflow, peaks)
        if on_overflow == "minibatch":
            limits._check_minibatches(least, layout)
        return limits

    def apply(self, entries: Entries) -> tuple[Entries, Ints]:
        """Entries within the limits, and the places of any that were dropped."""
        none = np.zeros(0, np.int64)
        if all(peak <= limit for peak, limit in zip(entries.peaks, self.values, strict=True)):
            return entries, none
        return (
            self._dropping(entries) if self.on_overflow == "drop" else (self._split(entries), none)
        )

    def _check_minibatches(self, least: tuple[int, int], layout: CsrLayout) -> None:
        for axis, limit in enumerate(self.values):
            if layout == "per_core" and self.peaks[axis] > limit:
                raise CapacityError("per_core has no minibatches", "use packed", "layout")
            if least[axis] > limit:
                raise CapacityError(
                    f"even one of the {BUCKETS} id buckets has {least[axis]} {_NOUNS[axis]} in a "
                    f"partition, against a limit of {limit}, and a minibatch cannot split it",
                    f"use {least[axis]} or more, or on_overflow: drop",
                    KEYS[axis],
                )

    def _dropping(self, entries: Entries) -> tuple[Entries, Ints]:
        """JAX's rule: in each partition, the highest tokens are lost first."""
        partitions = entries.partitions
        ids, unique = entries.counts.ravel(), entries.unique_counts.ravel()
        position = np.arange(len(partitions)) - (ids.cumsum() - ids)[partitions]
        rank = entries.is_first.cumsum() - 1 - (unique.cumsum() - unique)[partitions]
        kept = (position < self.values[0]) & (rank < self.values[1])
        counts = np.bincount(partitions[kept], minlength=len(ids)).reshape(entries.counts.shape)
        arrays = entries.samples[kept], entries.tokens[kept], entries.gains[kept]
        return Entries(counts, *arrays, entries.samples_per_core), np.flatnonzero(~kept)

    def _split(self, entries: Entries) -> Entries:
        """Groups consecutive buckets into minibatches, with the same cuts on every core."""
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
    """Fibonacci hashing, which spreads runs of ids evenly."""
    return (tokens * 0x9E3779B1 & 0xFFFFFFFF) >> (32 - _BUCKET_BITS)


def _bucket_counts(entries: Entries) -> Ints:
    """Ids and unique ids, by partition and bucket."""
    cells, size = entries.partitions * BUCKETS + _buckets(entries.tokens), entries.counts.size
    counts = [
        np.bincount(each, minlength=size * BUCKETS) for each in (cells, cells[entries.is_first])
    ]
    return np.stack(counts).reshape(2, size, BUCKETS)


def _worst(pairs: list[tuple[int, int]]) -> tuple[int, int]:
    return max(ids for ids, _ in pairs), max(unique for _, unique in pairs)


def _overflow(
    axis: int, limit: int, peaks: tuple[int, int], seen: dict[str, tuple[int, int]]
) -> CapacityError:
    file = max(seen, key=lambda name: seen[name][axis])
    where = f" of {file}" if file else ""
    return CapacityError(
        f"a partition{where} has {peaks[axis]} {_NOUNS[axis]}, against a limit of {limit}",
        f"use {KEYS[0]}: {peaks[0]} and {KEYS[1]}: {peaks[1]}, or on_overflow: minibatch or drop",
        KEYS[axis],
    )
