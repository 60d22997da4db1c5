"""Which core does what in a matmul, whichever program decided it. Sizes are in tiles."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from operator import mul
from typing import Any

from shardsim.config.errors import under
from shardsim.config.integers import ceil_div
from shardsim.ops.base import TILES, Site
from shardsim.ops.matmul.numerics import Numerics
from shardsim.ops.matmul.problem import LHS, OUT, Problem
from shardsim.ops.matmul.program import Program
from shardsim.tensors.layout import Layout
from shardsim.tensors.memory import Memory
from shardsim.tensors.tensor import Tensor
from shardsim.tensors.values import TensorType


@dataclass(frozen=True)
class Brief:
    """What a program is asked to plan."""

    site: Site
    whole: Problem
    numerics: Numerics
    program: Program
    lhs: str
    rhs: str
    bias: str | None
    init: str | None
    in_place: bool
    memory: Memory

    @property
    def problem(self) -> Problem:
        return self.whole.per_chip(self.site.hardware.chips)

    def operand(
        self, operand: int, prefer: Memory = TILES, check: Callable[[Layout], None] | None = None
    ) -> Tensor:
        name = (self.lhs, self.rhs, self.init)[operand]
        assert name is not None
        split_axis = self.whole.split_axis(operand)
        return self.site.operand(name, prefer, split_axis=split_axis, check=check)

    @property
    def out_wish(self) -> Memory:
        """What was said of the output's memory, which is init's if the op works in place."""
        if self.in_place and self.init:
            return self.site.wish_of(self.init).model_copy(update={"pages": "tiles"})
        return self.memory

    def results(
        self, memory: Memory, check: Callable[[Layout], None] | None = None
    ) -> tuple[Tensor | None, Tensor]:
        """The init, if there is one, and the output."""
        if self.in_place and self.init:
            init = self.operand(OUT, memory, check)
            self.site.overwrite(self.init, init)
            return init, init
        type = TensorType(self.whole.output_shape, self.numerics.out)
        out = self.site.output(type, memory, split_axis=self.whole.split_axis(OUT))
        with under("memory"):
            if check:
                check(out.layout)
        return self.operand(OUT) if self.init else None, out


@dataclass(frozen=True)
class Blocking:
    k_step: int
    per_core: tuple[int, int]
    block: tuple[int, int]  # held in L1 until all its K steps are done
    subblock: tuple[int, int]  # held in dest for one K step

    def subblocks(self) -> list[tuple[range, range]]:
        """Rows and columns within a block. The last of a row or column may be short."""
        rows, columns = (
            [range(start, min(start + step, size)) for start in range(0, size, step)]
            for size, step in zip(self.block, self.subblock, strict=True)
        )
        return [(row, column) for row in rows for column in columns]


@dataclass(frozen=True)
class Share:
    """One core's part of the output."""

    core: int
    row: int
    column: int
    networks: tuple[int, int] = (1, 0)  # for lhs; and for rhs and the output


@dataclass(frozen=True)
class Feed:
    """How blocks of one operand reach the cores that need the same ones."""

    receivers: tuple[int, ...]
    senders: tuple[int, ...]  # for each K step: the core that holds or reads the block
    start: int  # the receivers' first row of lhs, or first column of rhs
    rectangle: tuple[int, ...] = ()  # what the multicast covers


@dataclass(frozen=True)
class Work:
    problem: Problem  # of one chip
    numerics: Numerics
    blocking: Blocking
    shares: list[Share]
    feeds: tuple[list[Feed], list[Feed]]  # of lhs and of rhs
    lhs: Tensor
    rhs: Tensor
    bias: Tensor | None
    init: Tensor | None
    out: Tensor
    buffer_bytes: int
    program: dict[str, Any]  # as settled
    fuse_batch: bool = True
    # The DRAM-sharded program reads ahead, and moves runs of tiles rather than single ones.
    streams: bool = False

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
        """Whether every batch needs the same block of lhs, which a core then reads only once."""
        one_block = self.steps == 1 and self.blocking.block == self.blocking.per_core
        return one_block and "b" not in self.problem.maps[LHS] and not self.feeds[LHS][0].rectangle

    @property
    def requests(self) -> int:
        """About how many one chip makes: a read for each tile of each step, and the handshakes."""
        blocking = self.blocking
        tiles = blocking.k_step * sum(map(mul, map(len, self.feeds), blocking.block))
        return math.prod(self._block_counts) * self.steps * (tiles + 2 * len(self.shares))

    @property
    def _block_counts(self) -> tuple[int, ...]:
        batches = 1 if self.fuse_batch else self.problem.sizes["b"]
        return batches, *map(ceil_div, self.blocking.per_core, self.blocking.block)

    def blocks(self) -> list[tuple[int, int, int]]:
        """The batch, row and column of each block of a share, in the order that they are done."""
        height, width = self.blocking.block
        places = product(*map(range, self._block_counts))
        return [(batch, row * height, column * width) for batch, row, column in places]
