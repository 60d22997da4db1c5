"""Reads and writes the buffers that TensorFlow's and JAX's preprocessors make for a SparseCore.

The row pointers are not ordinary CSR. There is one for each (source, minibatch, owner) partition,
giving its end. There is no leading 0, each partition starts on a multiple of 8, and each group of
pointers is padded to a multiple of 8. Whatever the pointers do not cover may hold anything.
"""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from shardsim.config.errors import InputError
from shardsim.config.integers import round_up
from shardsim.ops.plan import Port, Tensors
from shardsim.ops.sparse.entries import Entries, spans
from shardsim.tensors.dtypes import Array, Ints
from shardsim.tensors.tensor import Requests
from shardsim.tensors.values import TensorType

CsrLayout = Literal["packed", "per_core"]

ARRAYS = ("row_pointers", "sorted_sample_ids", "sorted_token_ids", "sorted_gains")
ALIGNMENT = 8
_PADDING_ID = 2**31 - 1


@dataclass(frozen=True)
class CsrBuffers:
    """Holds a lookup's four input arrays, each of which has a row for each chip."""

    pointers: Ints
    samples: Ints
    tokens: Ints
    gains: Array
    layout: CsrLayout
    minibatches: int
    cores_per_chip: int

    @classmethod
    def of(cls, entries: Entries, layout: CsrLayout, cores_per_chip: int) -> Self:
        """Returns the entries laid out as the preprocessors do it, in no more room than needed."""
        cores, chips = entries.cores, entries.cores // cores_per_chip
        regions = cores_per_chip if layout == "per_core" else 1
        fillers = [(0, 0), (0, 0), (0, round_up(cores, ALIGNMENT) - cores)]
        counts = np.pad(entries.counts, fillers).reshape(chips, regions, -1)
        padded = _aligned(counts)
        starts = padded.cumsum(axis=-1) - padded
        room = max(int(padded.sum(axis=-1).max()), ALIGNMENT)
        bases = np.arange(chips * regions).reshape(chips, regions, 1) * room
        at = spans((bases + starts).ravel(), counts.ravel())

        def filled(values: Array, padding: float, dtype: type) -> Array:
            array: Array = np.full(chips * regions * room, padding, dtype)
            array[at] = values
            return array.reshape(chips, -1)

        return cls(
            (starts + counts).reshape(chips, -1).astype(np.int32),
            filled(entries.samples, _PADDING_ID, np.int32),
            filled(entries.tokens, _PADDING_ID, np.int32),
            filled(entries.gains, np.nan, np.float32),
            layout,
            entries.minibatches,
            cores_per_chip,
        )

    @property
    def arrays(self) -> dict[str, Array]:
        return dict(
            zip(ARRAYS, (self.pointers, self.samples, self.tokens, self.gains), strict=True)
        )

    @property
    def cores(self) -> int:
        return len(self.pointers) * self.cores_per_chip

    @property
    def group(self) -> int:
        """Returns the number of pointers for one source and minibatch, with their padding."""
        return round_up(self.cores, ALIGNMENT)

    def bounds(self) -> tuple[Ints, Ints]:
        """Returns where each partition starts and ends in its chip's arrays.

        Both results are indexed by [source, minibatch, owner].
        """
        chips, length = self.samples.shape
        needed = self.cores_per_chip * self.minibatches * self.group
        if self.pointers.shape[1] < needed:
            raise InputError(
                f"there are {self.pointers.shape[1]} pointers, but {self.cores_per_chip} sparse "
                f"cores with {self.minibatches} minibatches need {needed}: {self.group} for each",
                "set hardware.sparse_cores.count and the number of minibatches to those that the "
                "buffers were made for; these are partition ends, not one pointer per sample",
                "row_pointers",
            )
        regions = self.cores_per_chip if self.layout == "per_core" else 1
        room = length // regions
        ends = self.pointers[:, :needed].reshape(chips, regions, -1)
        starts = np.zeros_like(ends)
        starts[..., 1:] = _aligned(ends[..., :-1])
        is_filler = (np.arange(needed) % self.group >= self.cores).reshape(regions, -1)
        faults = {
            "before its partition's start, {start}": ends < starts,
            f"past the {room} entries that there are": (ends > room) & (ends > starts),
            "but it pads its group and must repeat {start}": is_filler & (ends != starts),
        }
        if len(broken := np.argwhere(np.any(list(faults.values()), axis=0))):
            at = tuple(broken[0])
            fault = next(text for text, where in faults.items() if where[at])
            raise InputError(
                f"pointer {at[1] * ends.shape[2] + at[2]}{_on_chip(at[0], chips)} is "
                f"{ends[at]}, {fault.format(start=starts[at])}",
                "each pointer is a partition's end, and the next starts at a multiple of 8; "
                f"check layout ({self.layout}), the number of minibatches ({self.minibatches}) "
                f"and hardware.sparse_cores.count ({self.cores_per_chip})",
                "row_pointers",
            )
        bases = np.arange(regions)[:, None] * room
        shape = (self.cores, self.minibatches, self.group)
        return (
            (starts + bases).reshape(shape)[..., : self.cores],
            (ends + bases).reshape(shape)[..., : self.cores],
        )

    def entries(self, samples_per_core: int, tokens_per_core: int) -> Entries:
        starts, ends = self.bounds()
        chips, length = self.samples.shape
        chip = np.arange(self.cores)[:, None, None] // self.cores_per_chip
        at = spans((chip * length + starts).ravel(), (ends - starts).ravel())
        samples, tokens = self.samples.ravel()[at], self.tokens.ravel()[at]
        for key, ids, limit, what in (
            ("sorted_sample_ids", samples, samples_per_core, "samples (input_size / cores)"),
            ("sorted_token_ids", tokens, tokens_per_core, "rows (the table's rows / cores)"),
        ):
            if len(bad := np.flatnonzero((ids < 0) | (ids >= limit))):
                on_chip, position = divmod(int(at[bad[0]]), length)
                fix = f"use 0 to {limit - 1}: these ids count within one core"
                if ids[bad[0]] == _PADDING_ID:
                    fix = "that is padding: a row pointer is an exact end, not rounded up"
                raise InputError(
                    f"id {ids[bad[0]]} at position {position}{_on_chip(on_chip, chips)} is out of "
                    f"range: each core has {limit} {what}",
                    fix,
                    key,
                )
        entries = Entries(ends - starts, samples, tokens, self.gains.ravel()[at], samples_per_core)
        return entries.regrouped(entries.counts.shape, entries.partitions)


@dataclass(frozen=True)
class IdBuffers:
    """Locates the part of the four arrays in DRAM that a source reads for each minibatch."""

    types: dict[Port, TensorType]  # in the order of `ARRAYS`
    starts: Ints  # of the entries, by source and minibatch
    ends: Ints
    group: int  # pointers for one source and minibatch
    cores_per_chip: int

    @classmethod
    def of(cls, buffers: CsrBuffers, types: dict[Port, TensorType]) -> Self:
        starts, ends = buffers.bounds()
        last_ends = np.minimum(ends[..., -1], buffers.samples.shape[1])
        return cls(types, starts[..., 0], last_ends, buffers.group, buffers.cores_per_chip)

    def requests(
        self, tensors: Tensors, source: int, minibatch: int, part: int = 0, parts: int = 1
    ) -> Requests:
        """Returns the requests for the pointers, and for one of several parts of the entries."""
        first = (source % self.cores_per_chip * self.starts.shape[1] + minibatch) * self.group
        entries = range(self.starts[source, minibatch], self.ends[source, minibatch])
        entries = entries[len(entries) * part // parts : len(entries) * (part + 1) // parts]
        runs = (range(first, first + self.group), entries, entries, entries)
        row = np.zeros(1, np.int64)
        return np.concatenate(
            [tensors[port].region(row, run) for port, run in zip(self.types, runs, strict=True)]
        )


def _aligned(positions: Ints) -> Ints:
    """Returns each position, rounded up to a multiple of `ALIGNMENT`."""
    whole, remainder = np.divmod(positions, ALIGNMENT)
    return np.where(remainder, whole + 1, whole) * ALIGNMENT


def _on_chip(chip: int, chips: int) -> str:
    return f" of chip {chip}" if chips > 1 else ""
