"""Runs a matmul's three kernels on each core, as every program but `minimal` has them.

One brings blocks of lhs. One brings blocks of rhs and the bias, and writes the results. One
computes. A block that several cores need is multicast after a handshake: each receiver tells the
sender that it has a free slot, and the sender follows the data with a flag.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from shardsim.hardware.dense import tile_issue_cycles
from shardsim.ops.matmul.costs import Costs
from shardsim.ops.matmul.problem import LHS, OUT, RHS
from shardsim.ops.matmul.split import Blocking, Feed, Share, WorkSplit
from shardsim.ops.plan import OUTPUT, Tensors
from shardsim.runtime.kernel import FLAG_BYTES, Kernel, Steps
from shardsim.runtime.launch import Launch
from shardsim.runtime.recorder import Wait
from shardsim.runtime.sync import RingBuffer, Semaphore
from shardsim.tensors.tensor import Requests, Tensor

SLOTS = 2  # of a buffer, so that one block can arrive while another is in use


@dataclass(frozen=True)
class Dataflow:
    """Holds the parts of the kernels that each program supplies."""

    weight_slots: int
    # This returns once a core has done its part for the weights of each K step of one block.
    bring_weights: Callable[["ChipKernels", Kernel, Requests], Steps]
    # This cuts a block of results into writes, each with the number of subblocks that it awaits.
    result_writes: Callable[[Blocking, Requests], list[tuple[int, Requests]]]
    # This turns the tiles that a core needs of other cores' shards into requests.
    shard_requests: Callable[[Requests], Requests]
    reads_ahead: bool = False  # whether weights are asked for a step early, in runs of tiles


def start_kernels(split: WorkSplit, dataflow: Dataflow, tensors: Tensors, launch: Launch) -> None:
    tiles, costs = Tiles(split, tensors), Costs.of(split)
    for chip in launch.chips:
        ChipKernels(split, dataflow, tensors, tiles, costs, launch).start(chip)


class Tiles:
    """Finds the requests for any block of each operand."""

    def __init__(self, split: WorkSplit, tensors: Tensors) -> None:
        self.split = split
        self.lhs, self.out = self._stack(LHS, tensors["lhs"]), self._stack(OUT, tensors[OUTPUT])
        self.rhs = split.problem.tile_stack(RHS, tensors["rhs"])
        self.init = self._stack(OUT, tensors["init"]) if "init" in tensors else None

    def _stack(self, operand: int, tensor: Tensor) -> Requests:
        stack = self.split.problem.tile_stack(operand, tensor)
        return stack.reshape(1, -1, *stack.shape[2:]) if self.split.fuse_batch else stack

    def inputs(self, operand: int, batch: int, start: int) -> Requests:
        """Returns what one block of the output needs of an operand, K step by K step."""
        steps, span = self.split.steps, slice(start, start + self.split.blocking.block[operand])
        if operand == RHS:
            return self.rhs[batch, :, span].reshape(steps, -1, 3)
        rows = self.lhs[batch, span]
        by_step = rows.reshape(len(rows), steps, self.split.blocking.k_step, 3).swapaxes(0, 1)
        return by_step.reshape(steps, -1, 3)


@dataclass(frozen=True)
class _Inlet:
    """Holds one core's end of a feed."""

    feed: Feed
    slots: RingBuffer
    ready: Semaphore  # counts receivers with a free slot, while this core is the sender
    flag: Semaphore

    @property
    def reason(self) -> Wait:
        return "multicast" if self.feed.rectangle else "buffer"

    def count_ready(self, _core: int) -> None:
        self.ready.give()


class ChipKernels:
    """Holds the kernels of one chip, and the buffers and semaphores between them."""

    def __init__(
        self,
        split: WorkSplit,
        dataflow: Dataflow,
        tensors: Tensors,
        tiles: Tiles,
        costs: Costs,
        launch: Launch,
    ) -> None:
        self.split, self.dataflow, self.tensors = split, dataflow, tensors
        self.tiles, self.costs, self.launch = tiles, costs, launch
        self.hardware = split.numerics.hardware
        self.shares = {share.core: share for share in split.shares}
        self.results = {core: launch.semaphore() for core in self.shares}
        self.stored = {core: launch.semaphore() for core in self.shares}
        self.inlets = [self._inlets(LHS, SLOTS), self._inlets(RHS, dataflow.weight_slots)]

    def start(self, chip: int) -> None:
        start = partial(self.launch.start, chip)
        for core in self.inlets[LHS]:
            share = self.shares.get(core)
            network = share.networks[LHS] if share else 1
            start(core, "reader", self._read, network=network, share=0 if share else 1)
        for core, share in self.shares.items():
            writer, network = partial(self._write, share), share.networks[RHS]
            start(core, "writer", writer, network=network)
            start(core, "compute", self._compute, share=1)
            self.launch.work_planned += len(self.split.blocks(core)) * self.split.steps

    def bring(self, kernel: Kernel, operand: int, tensor: Tensor, blocks: Requests) -> Steps:
        """Returns once this core has done its part in getting each block to a feed's receivers."""
        inlets = self.inlets[operand]
        inlet, in_shards = inlets[kernel.core], tensor.layout.in_l1_shards
        receives = kernel.core in inlet.feed.receivers
        multicasts = any(core != kernel.core for core in inlet.feed.receivers)
        cores = self.hardware.dense_cores
        read_cycles = tile_issue_cycles(cores, tensor.layout)
        for step, sender in enumerate(inlet.feed.senders[: len(blocks)]):
            if receives:
                yield kernel.wait(inlet.slots.reserve(), "buffer")
            if kernel.core == sender:
                block, kernel.issue_cycles = blocks[step], read_cycles
                if operand == LHS and step == len(blocks) - 1 and self.split.zeroing_cycles:
                    yield from self._read_and_zero(kernel, block)
                else:
                    yield kernel.read_and_wait(
                        self._remote(kernel, tensor, block) if in_shards else block
                    )
                if multicasts:
                    yield from self._multicast(kernel, inlets, tensor, len(block))
            elif receives:
                kernel.issue_cycles = cores.issue_cycles.l1_write
                kernel.signal(sender, inlets[sender].count_ready, cores.handshake_cycles)
                yield kernel.wait(inlet.flag.take(), "multicast")
            if receives:
                inlet.slots.push()

    def _inlets(self, operand: int, slots: int) -> dict[int, _Inlet]:
        launch = self.launch
        return {
            core: _Inlet(feed, launch.ring_buffer(slots), launch.semaphore(), launch.semaphore())
            for feed in self.split.feeds[operand]
            for core in dict.fromkeys(feed.receivers + feed.senders)
        }

    def _read(self, kernel: Kernel) -> Steps:
        """Returns once every block of lhs has been passed on, and every multicast acknowledged."""
        feed = self.inlets[LHS][kernel.core].feed
        for batch, row, _ in self.split.blocks(kernel.core):
            blocks = self.tiles.inputs(LHS, batch, feed.start + row)
            if batch and self.split.keeps_lhs:
                blocks = blocks[:, :0]
            yield from self.bring(kernel, LHS, self.tensors["lhs"], blocks)
        yield from kernel.barrier()

    def _read_and_zero(self, kernel: Kernel, block: Requests) -> Steps:
        """Reads the last K step of lhs a row of tiles at a time, and clears each one's padding."""
        for row in block.reshape(-1, self.split.blocking.k_step, 3):
            yield kernel.read_and_wait(self._remote(kernel, self.tensors["lhs"], row))
            yield kernel.work(self.split.zeroing_cycles, "overhead")

    def _write(self, share: Share, kernel: Kernel) -> Steps:
        """Returns once every block of rhs has been passed on, and every result is in place."""
        tiles, (height, width) = self.tiles, self.split.blocking.block
        cores = self.hardware.dense_cores
        for number, (batch, row, column) in enumerate(self.split.blocks(kernel.core)):
            rows = slice(share.row + row, share.row + row + height)
            columns = slice(share.column + column, share.column + column + width)
            if tiles.init is not None:
                init = self._remote(kernel, self.tensors["init"], tiles.init[batch, rows, columns])
                kernel.issue_cycles = tile_issue_cycles(cores, self.tensors["init"].layout)
                yield kernel.read_and_wait(init)
            weights = tiles.inputs(RHS, batch, columns.start)
            yield from self.dataflow.bring_weights(self, kernel, weights)
            if self.split.reads_bias(number):
                bias = self.tensors["bias"]
                yield from self.bring(kernel, RHS, bias, bias.tiles[:1, columns])
            yield from self._store(kernel, tiles.out[batch, rows, columns])
        self.stored[kernel.core].give()
        yield from kernel.barrier()

    def _compute(self, kernel: Kernel) -> Steps:
        """Returns once the core's last result has been stored."""
        split, costs = self.split, self.costs
        lhs, rhs = (inlets[kernel.core] for inlets in self.inlets)
        lhs_reason, rhs_reason, last_step = lhs.reason, rhs.reason, split.steps - 1
        yield kernel.work(self.hardware.dense_cores.matrix_start_cycles, "overhead")
        for number in range(len(split.blocks(kernel.core))):
            for step in range(split.steps):
                yield kernel.wait(lhs.slots.front(), lhs_reason)
                yield kernel.wait(rhs.slots.front(), rhs_reason)
                if step < last_step:
                    yield kernel.work(costs.middle_step if step else costs.first_step)
                else:
                    yield from self._finish(kernel, rhs, awaits_bias=split.reads_bias(number))
                lhs.slots.pop()
                rhs.slots.pop()
                self.launch.work_done += 1
        yield kernel.wait(self.stored[kernel.core].take(), "buffer")  # so its core is not idle yet

    def _finish(self, kernel: Kernel, rhs: _Inlet, *, awaits_bias: bool) -> Steps:
        """Does the last K step, which hands over results a subblock at a time."""
        yield kernel.work(self.costs.last_step)
        if awaits_bias:
            yield kernel.wait(rhs.slots.front(), rhs.reason)
            rhs.slots.pop()
        for cycles in self.costs.results:
            yield kernel.work(cycles)
            self.results[kernel.core].give()

    def _multicast(
        self, kernel: Kernel, inlets: dict[int, _Inlet], tensor: Tensor, tiles: int
    ) -> Steps:
        """Returns once a block and its flag are on their way, or have looped back to the sender."""
        inlet = inlets[kernel.core]
        feed = inlet.feed
        others = tuple(core for core in feed.receivers if core != kernel.core)
        yield kernel.wait(inlet.ready.take(len(others)), "multicast")
        yield kernel.work(self.hardware.dense_cores.handshake_cycles, "overhead")
        # A block that was read is in the sender's slot already. One from a shard has to loop back.
        loops_back = kernel.core in feed.receivers and tensor.layout.in_l1_shards
        kernel.issue_cycles = self.hardware.dense_cores.issue_cycles.multicast
        sent = kernel.multicast(
            [tiles * tensor.layout.page_bytes, FLAG_BYTES] if tiles else [FLAG_BYTES],
            tuple(core for core in feed.rectangle if loops_back or core != kernel.core),
            linked=True,
            listeners=feed.receivers if loops_back else others,
            landed=lambda core: inlets[core].flag.give(),
        )
        yield kernel.wait(inlet.flag.take() if loops_back else sent, "multicast")

    def _store(self, kernel: Kernel, block: Requests) -> Steps:
        """Returns once a block of results has been written."""
        layout = self.tensors[OUTPUT].layout
        kernel.issue_cycles = tile_issue_cycles(self.hardware.dense_cores, layout)
        for subblocks, part in self.dataflow.result_writes(self.split.blocking, block):
            yield kernel.wait(self.results[kernel.core].take(subblocks), "buffer")
            yield kernel.write_and_wait(self._remote(kernel, self.tensors[OUTPUT], part))

    def _remote(self, kernel: Kernel, tensor: Tensor, block: Requests) -> Requests:
        """Returns the requests for those tiles of a block that the core does not hold itself."""
        pages = tensor.away_from(kernel.core, block.reshape(-1, 3))
        return self.dataflow.shard_requests(pages) if tensor.layout.in_l1_shards else pages


def _bring_weights(kernels: ChipKernels, kernel: Kernel, blocks: Requests) -> Steps:
    return kernels.bring(kernel, RHS, kernels.tensors["rhs"], blocks)


def _write_each_subblock(blocking: Blocking, block: Requests) -> list[tuple[int, Requests]]:
    return [
        (1, block[rows.start : rows.stop, columns.start : columns.stop])
        for rows, columns in blocking.subblocks()
    ]


def _tile_by_tile(tiles: Requests) -> Requests:
    return tiles


BLOCKWISE = Dataflow(SLOTS, _bring_weights, _write_each_subblock, _tile_by_tile)
