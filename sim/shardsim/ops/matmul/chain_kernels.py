"""Runs the kernels of `minimal`, in which each block of an operand passes from core to core.

A chain's first core reads the block. Each other core asks its predecessor for it, and gets the
data and then a flag. One of a core's two chains also writes its results, and the other reads the
bias.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial

from simpy import Event

from shardsim.hardware.dense import tile_issue_cycles
from shardsim.ops.matmul.costs import Costs
from shardsim.ops.matmul.kernels import SLOTS, Tiles
from shardsim.ops.matmul.problem import LHS, RHS
from shardsim.ops.matmul.split import ChainSplit, Feed, Share
from shardsim.ops.plan import OUTPUT, Tensors
from shardsim.runtime.kernel import FLAG_BYTES, Kernel, Steps
from shardsim.runtime.launch import Launch
from shardsim.runtime.sync import RingBuffer, Semaphore
from shardsim.tensors.dtypes import tile_bytes
from shardsim.tensors.tensor import Requests, Tensor, requests

_PORTS = ("lhs", "rhs")
_PIECE_BYTES = tile_bytes("bf16")


def start_chains(split: ChainSplit, tensors: Tensors, launch: Launch) -> None:
    tiles = Tiles(split, tensors)
    for chip in launch.chips:
        _ChipChains(split, tensors, tiles, launch).start(chip)


@dataclass(frozen=True)
class _Link:
    """Holds one core's place in a chain."""

    before: int | None
    after: int | None
    slots: RingBuffer
    asked: Semaphore  # by the core after it
    flag: Semaphore


@dataclass(frozen=True)
class _Block:
    """Locates one block of a core's share, in tiles."""

    rows: slice
    columns: slice
    is_backward: bool  # along K, so that it starts with the lhs that the block before ended with

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start


class _ChipChains:
    def __init__(self, split: ChainSplit, tensors: Tensors, tiles: Tiles, launch: Launch) -> None:
        self.split, self.tensors, self.tiles, self.launch = split, tensors, tiles, launch
        self.cores = split.numerics.hardware.dense_cores
        self.costs = cache(partial(Costs.of_chain, split))
        self.links = [dict(self._links(feeds)) for feeds in split.feeds]
        cores = [share.core for share in split.shares]
        self.biases = {core: launch.semaphore() for core in cores}
        self.result_slots = {core: launch.semaphore(SLOTS) for core in cores}
        self.result_rows = {core: launch.semaphore() for core in cores}

    def start(self, chip: int) -> None:
        start = partial(self.launch.start, chip)
        for share in self.split.shares:
            for operand in (LHS, RHS):
                role = "writer" if operand == self.split.writer else "reader"
                kernel = partial(self._move, share, operand)
                start(share.core, role, kernel, network=share.networks[operand])
            start(share.core, "compute", partial(self._compute, share), share=1)
            self.launch.work_planned += self.split.block_count * self.split.steps

    def _links(self, feeds: list[Feed]) -> Iterator[tuple[int, _Link]]:
        launch = self.launch
        for feed in feeds:
            cores = feed.receivers
            for before, core, after in zip((None, *cores), cores, (*cores[1:], None), strict=False):
                slots = launch.ring_buffer(SLOTS)
                yield core, _Link(before, after, slots, launch.semaphore(), launch.semaphore())

    def _blocks(self, share: Share) -> Iterator[_Block]:
        blocking = self.split.blocking
        (height, width), (most_rows, most_columns) = blocking.block, blocking.per_core
        for _, row, column in self.split.blocks(share.core):
            rows = slice(share.row + row, share.row + min(row + height, most_rows))
            columns = slice(share.column + column, share.column + min(column + width, most_columns))
            yield _Block(rows, columns, is_backward=column // width % 2 == 1)

    def _move(self, share: Share, operand: int, kernel: Kernel) -> Steps:
        """Returns once all of an operand has been passed on, and any results are in place."""
        split, link = self.split, self.links[operand][kernel.core]
        writes, unwritten = operand == split.writer, None
        for number, block in enumerate(self._blocks(share), start=1):
            for step in range(split.steps):
                if unwritten and step == split.writing_step(share):
                    yield from self._store(kernel, unwritten)
                if step or operand == RHS or block.columns.start == share.column:
                    position = split.steps - 1 - step if block.is_backward else step
                    yield from self._pass_on(kernel, operand, block, position)
            if not writes:
                yield from self._read_bias(kernel, block)
            elif link.before is None or number == split.block_count:
                yield from self._store(kernel, block)
            else:
                unwritten = block
        yield from kernel.barrier()

    def _pass_on(self, kernel: Kernel, operand: int, block: _Block, position: int) -> Steps:
        """Returns once the core has one K step of an operand, and has sent it down the chain."""
        links, k_step = self.links[operand], self.split.blocking.k_step
        link, tensor = links[kernel.core], self.tensors[_PORTS[operand]]
        yield kernel.wait(link.slots.reserve(), "buffer")
        if link.before is None:
            depth = slice(position * k_step, (position + 1) * k_step)
            lhs, rhs = self.tiles.lhs[0], self.tiles.rhs[0]
            pages = lhs[block.rows, depth] if operand == LHS else rhs[depth, block.columns]
            yield self._read(kernel, tensor, pages)
        else:
            asked, kernel.issue_cycles = links[link.before].asked, self.cores.issue_cycles.l1_write
            kernel.signal(link.before, lambda _: asked.give(), self.cores.handshake_cycles)
            yield kernel.wait(link.flag.take(), "noc")
        link.slots.push()
        if link.after is not None:
            size_bytes = k_step * block.shape[operand] * tensor.layout.page_bytes
            yield from self._send(kernel, links, link.after, size_bytes)

    def _send(
        self, kernel: Kernel, links: dict[int, _Link], successor: int, size_bytes: int
    ) -> Steps:
        """Returns once a block and its flag are on their way to a successor that has asked.

        A real link shares its flits fairly between a chain and the reads that cross it. Links here
        take turns packet by packet, so the block goes in packets no longer than those reads.
        """
        yield kernel.wait(links[kernel.core].asked.take(), "noc")
        yield kernel.work(self.cores.handshake_cycles, "overhead")
        packet_bytes = self.split.numerics.hardware.noc.packet_bytes
        whole, rest = divmod(size_bytes, _PIECE_BYTES)
        sizes = [_PIECE_BYTES] * whole + [size for size in (rest, FLAG_BYTES) if size]
        kernel.issue_cycles = self.cores.issue_cycles.l1_write * _PIECE_BYTES / packet_bytes
        writes = requests(successor, 0, sizes)
        yield kernel.issue(writes, write=True, landed=lambda _: links[successor].flag.give())

    def _read(self, kernel: Kernel, tensor: Tensor, tiles: Requests) -> Event:
        kernel.issue_cycles = tile_issue_cycles(self.cores, tensor.layout)
        return kernel.read_and_wait(tensor.away_from(kernel.core, tiles.reshape(-1, 3)))

    def _read_bias(self, kernel: Kernel, block: _Block) -> Steps:
        if bias := self.tensors.get("bias"):
            yield self._read(kernel, bias, bias.tiles[0, block.columns])
            self.biases[kernel.core].give()

    def _store(self, kernel: Kernel, block: _Block) -> Steps:
        """Returns once a block of results is on its way, a row of tiles at a time."""
        rows: Requests = self.tiles.out[0, block.rows, block.columns]
        kernel.issue_cycles = tile_issue_cycles(self.cores, self.tensors[OUTPUT].layout)
        for row in range(self.split.blocking.block[0]):
            yield kernel.wait(self.result_rows[kernel.core].take(), "buffer")
            pages = self.tensors[OUTPUT].away_from(kernel.core, rows[row : row + 1].reshape(-1, 3))
            if len(pages):
                yield kernel.issue(pages, write=True)
        self.result_slots[kernel.core].give()

    def _compute(self, share: Share, kernel: Kernel) -> Steps:
        """Returns once the core's last result has been stored."""
        core, last_step = kernel.core, self.split.steps - 1
        lhs, rhs = (links[core].slots for links in self.links)
        yield kernel.work(self.cores.matrix_start_cycles, "overhead")
        for block in self._blocks(share):
            costs = self.costs(block.shape)
            is_first = block.columns.start == share.column
            is_last = block.columns.stop == share.column + self.split.blocking.per_core[1]
            for step in range(self.split.steps):
                if step or is_first:
                    yield kernel.wait(lhs.front(), "buffer")
                yield kernel.wait(rhs.front(), "buffer")
                yield kernel.work(costs.middle_step if step else costs.first_step)
                if step < last_step or is_last:
                    lhs.pop()
                rhs.pop()
                self.launch.work_done += 1
            yield kernel.wait(self.result_slots[core].take(), "buffer")
            if "bias" in self.tensors:
                yield kernel.wait(self.biases[core].take(), "buffer")
            for cycles in costs.results:
                yield kernel.work(cycles)
                self.result_rows[core].give()
        yield kernel.wait(self.result_slots[core].take(SLOTS), "buffer")  # so it is not idle yet
