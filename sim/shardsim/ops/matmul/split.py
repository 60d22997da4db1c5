"""Records which core does what in a matmul, whichever program decided it. Sizes are in tiles."""

import math
from dataclasses import dataclass
from itertools import product

from shardsim.config.integers import ceil_div
from shardsim.ops.common import runs
from shardsim.ops.matmul.numerics import Numerics
from shardsim.ops.matmul.problem import LHS, Problem


@dataclass(frozen=True)
class Blocking:
    k_step: int
    per_core: tuple[int, int]
    block: tuple[int, int]  # held in L1 until all its K steps are done
    subblock: tuple[int, int]  # held in dest for one K step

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
    def steps(self) -> int:
        return self.problem.tiles("k") // self.blocking.k_step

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

    def blocks(self) -> list[tuple[int, int, int]]:
        """Returns the batch, row and column of each block of a share, in the order of work."""
        height, width = self.blocking.block
        places = product(*map(range, self._block_counts))
        return [(batch, row * height, column * width) for batch, row, column in places]
