"""Shares out a sparse core's scratchpad before the op runs. The scratchpad is not a cache.

Up to half holds one minibatch's ids. An eighth stages rows that the core fetches as an owner, and
an eighth receives rows as a source. The rest holds the sums of as many samples as fit.
"""

from dataclasses import dataclass

from shardsim.config.errors import CapacityError
from shardsim.config.integers import ceil_div
from shardsim.hardware.spec import SparseCores

ID_BYTES = 4
ENTRY_BYTES = 3 * ID_BYTES  # sample, token and gain


@dataclass(frozen=True)
class Scratchpad:
    core: SparseCores
    cores: int
    row_bytes: int
    sum_bytes: int  # of one sample

    @property
    def transit_rows(self) -> int:
        """Returns how many rows fit the staging area. The receiving area holds as many."""
        return self.core.scratchpad_bytes // 8 // self.row_bytes

    @property
    def id_room_bytes(self) -> int:
        return self.core.scratchpad_bytes // 2

    def id_bytes(self, max_ids: int, max_unique_ids: int) -> int:
        """Returns the bytes that one minibatch's ids take.

        For each core, there is a partition of entries, a list of unique ids to send, and a list of
        unique ids to serve.
        """
        return self.cores * (max_ids * ENTRY_BYTES + 2 * max_unique_ids * ID_BYTES)

    @property
    def largest_limit(self) -> int:
        """Returns the largest limit that fits if it is set for both ids and unique ids."""
        return self.id_room_bytes // self.id_bytes(1, 1)

    def check(self, max_ids: int, max_unique_ids: int, remedy: str) -> None:
        """Refuses rows or partitions that do not fit. `remedy` starts the fix for partitions."""
        least_bytes = 8 * max(self.row_bytes, self.sum_bytes)
        if self.core.scratchpad_bytes < least_bytes:
            raise CapacityError(
                f"rows of {self.row_bytes:,} B need a scratchpad of {least_bytes:,} B, and "
                f"{self.core.scratchpad_bytes:,} B are available",
                f"use a narrower table, or hardware.sparse_cores.scratchpad_bytes={least_bytes}",
            )
        if (needed := self.id_bytes(max_ids, max_unique_ids)) > self.id_room_bytes:
            raise CapacityError(
                f"partitions of {max_ids:,} ids, {max_unique_ids:,} of them unique, need "
                f"{needed:,} B of scratchpad, and {self.id_room_bytes:,} B are available for ids",
                f"{remedy}: up to {self.largest_limit:,} ids a partition always fit",
            )

    def passes(self, samples: int, id_bytes: int) -> int:
        """Returns how many passes it takes to sum all of a core's samples."""
        room_bytes = self.core.scratchpad_bytes - id_bytes - 2 * self.transit_rows * self.row_bytes
        return max(ceil_div(samples, room_bytes // self.sum_bytes), 1)
