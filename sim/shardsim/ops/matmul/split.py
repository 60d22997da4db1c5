"""Records which core does what in a matmul, whichever program decided it. Sizes are in tiles."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

import numpy as np

from shardsim.config.integers import ceil_div
from shardsim.ops.common import runs
from shardsim.ops.matmul.numerics import Numerics
from shardsim.ops.matmul.problem import LHS, RHS, Problem
from shardsim.tensors.dtypes import TILE, Ints


@dataclass(frozen=True)
class Blocking:
    k_step: int
    per_core: tuple[int, int]
    block: tuple[int, int]  # held in L1 until all its K steps are done
    subblock: tuple[int, int]  # held in dest for one K step

    @property
    def held(self) -> tuple[int, int]:
        """Returns how much of a share one block holds, for a block may be larger than a share."""
        return min(self.block[0], self.per_core[0]), min(self.block[1], self.per_core[1])

    @property
    def keys(self) -> dict[str, int]:
        """Returns the keys of a program that give this blocking."""
        return {
            "in0_block_w": self.k_step,
            "out_block_h": self.block[0],
            "out_block_w": self.block[1],
            "out_subblock_h": self.subblock[0],
            "out_subblock_w": self.subblock[1],
        }

    def subblocks(self) -> list[tuple[range, range]]:
        """Returns the rows and columns of each subblock. The last in a line may be short."""
        rows = runs(range(self.block[0]), self.subblock[0])
        columns = runs(range(self.block[1]), self.subblock[1])
        return list(product(rows, columns))


@dataclass(frozen=True)
class Share:
    """Locates one core's part of the output."""

    core: int
    row: int
    column: int
    networks: tuple[int, int] = (1, 0)  # for lhs; and for rhs and the output


@dataclass(frozen=True)
class Feed:
    """Says how blocks of one operand reach the cores that need the same ones."""

    receivers: tuple[int, ...]
    senders: tuple[int, ...]  # for each K step: the core that holds or reads the block
    start: int  # the receivers' first row of lhs, or first column of rhs
    rectangle: tuple[int, ...] = ()  # what the multicast covers


@dataclass(frozen=True)
class WorkSplit:
    problem: Problem  # of one chip
    numerics: Numerics
    blocking: Blocking
    shares: list[Share]
    feeds: tuple[list[Feed], list[Feed]]  # of lhs and of rhs
    buffer_bytes: int
    fuse_batch: bool = True

    @property
    def writer(self) -> int:
        """Returns the operand whose kernel also writes the results."""
        return RHS

    @property
    def tiles_per_core(self) -> int:
        """Returns how many tiles of the output the busiest core computes, padding included."""
        return self._block_counts[0] * math.prod(self.blocking.per_core)

    @property
    def zeroing_cycles(self) -> float:
        """Returns the time to clear the padding of one tile of lhs at the end of a ragged K."""
        spare_values = TILE * (-self.problem.sizes["k"] % TILE)
        return spare_values * self.numerics.hardware.dense_cores.zeroing_cycles

    @property
    def steps(self) -> int:
        return ceil_div(self.problem.tiles("k"), self.blocking.k_step)

    @property
    def cores(self) -> tuple[int, ...]:
        feeds = [*self.feeds[0], *self.feeds[1]]
        groups = [(*feed.receivers, *feed.senders, *feed.rectangle) for feed in feeds]
        return tuple(sorted({core for group in groups for core in group}))

    @property
    def keeps_lhs(self) -> bool:
        """Tells whether every batch needs the same block of lhs, which a core then reads once."""
        one_block = self.steps == 1 and self.blocking.block == self.blocking.per_core
        return one_block and "b" not in self.problem.maps[LHS] and not self.feeds[LHS][0].rectangle

    @property
    def requests(self) -> int:
        """Returns an estimate of one chip's requests: a read per tile and step, and handshakes."""
        blocking = self.blocking
        (lhs_feeds, rhs_feeds), (height, width) = self.feeds, blocking.block
        tiles = blocking.k_step * (len(lhs_feeds) * height + len(rhs_feeds) * width)
        return self.block_count * self.steps * (tiles + 2 * len(self.shares))

    @property
    def block_count(self) -> int:
        return math.prod(self._block_counts)

    @property
    def _block_counts(self) -> tuple[int, ...]:
        batches = 1 if self.fuse_batch else self.problem.sizes["b"]
        return batches, *map(ceil_div, self.blocking.per_core, self.blocking.block)

    def reads_bias(self, block_number: int) -> bool:
        """Tells whether a block needs a bias that the core does not hold from the block before."""
        return self.numerics.bias is not None and (block_number == 0 or self._moves_across)

    @property
    def _moves_across(self) -> bool:
        """Tells whether a core's blocks cover different columns."""
        return self.blocking.block[1] < self.blocking.per_core[1]

    def blocks(self, core: int) -> list[tuple[int, int, int]]:
        """Returns the batch of each of a core's blocks in turn, and its place within the share."""
        height, width = self.blocking.block
        places = product(*map(range, self._block_counts))
        return [(batch, row * height, column * width) for batch, row, column in places]

    def first_blocks(self, operand: int) -> tuple[Ints, Ints]:
        """Returns the batch at which each feed of an operand starts, and its row or column."""
        starts = np.array([feed.start for feed in self.feeds[operand]])
        return np.zeros_like(starts), starts

    def regions(self) -> Iterator[tuple[int, range, range]]:
        """Yields the batch, rows and columns of each part of the output that one core computes."""
        (height, width), rows = self.blocking.per_core, self.problem.tiles("m")
        for share, batch in product(self.shares, range(self.problem.sizes["b"])):
            top = share.row - (batch * rows if self.fuse_batch else 0)
            if own := range(max(top, 0), min(top + height, rows)):
                yield batch, own, range(share.column, share.column + width)


@dataclass(frozen=True)
class BatchSplit(WorkSplit):
    """Deals the blocks of all batches out to cores that share nothing. A share is one block."""

    numbers: dict[int, range] = field(default_factory=dict)  # of each core's blocks

    @property
    def keeps_lhs(self) -> bool:
        return False

    @property
    def _block_counts(self) -> tuple[int, ...]:
        return (max(map(len, self.numbers.values())),)

    @property
    def _moves_across(self) -> bool:
        return self.blocking.block[1] < self.problem.tiles("n")

    def blocks(self, core: int) -> list[tuple[int, int, int]]:
        return list(map(self._place, self.numbers[core]))

    def first_blocks(self, operand: int) -> tuple[Ints, Ints]:
        places = np.array([self._place(numbers[0]) for numbers in self.numbers.values()])
        return places[:, 0], places[:, 1 + operand]

    def _place(self, number: int) -> tuple[int, int, int]:
        """Returns the batch, row and column of a block."""
        down, across = self._per_batch
        height, width = self.blocking.block
        return number // across // down, number // across % down * height, number % across * width

    @cached_property
    def _per_batch(self) -> tuple[int, int]:
        height, width = self.blocking.block
        return self.problem.tiles("m") // height, self.problem.tiles("n") // width

    def regions(self) -> Iterator[tuple[int, range, range]]:
        height, width = self.blocking.block
        for core in self.numbers:
            for batch, row, column in self.blocks(core):
                if batch < self.problem.sizes["b"]:  # no batches at all are padded to one
                    yield batch, range(row, row + height), range(column, column + width)


@dataclass(frozen=True)
class ChainSplit(WorkSplit):
    """Has feeds whose receivers pass each block on in order. Blocks need not divide anything."""

    is_transposed: bool = False  # whether M lies along the grid's columns

    @property
    def writer(self) -> int:
        """Returns the operand that passes along the grid's rows."""
        return RHS if self.is_transposed else LHS

    def writing_step(self, share: Share) -> int:
        """Returns the K step in which a core writes its block before. Rows of cores take turns."""
        starts = (share.row, share.column)[self.writer]
        y = starts // self.blocking.per_core[self.writer]
        return min(y * ceil_div(self.steps, len(self.feeds[self.writer])), self.steps - 1)
