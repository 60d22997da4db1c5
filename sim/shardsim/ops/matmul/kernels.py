"""A matmul's three kernels on each core, the same for every program.

One brings blocks of lhs. One brings blocks of rhs and the bias, and writes the results. One
computes. A block that several cores need is multicast after a handshake: each receiver tells the
sender that it has a free slot, and the sender follows the data with a flag.
"""

from dataclasses import dataclass
from functools import partial

from shardsim.config.integers import largest_divisor
from shardsim.hardware.dense import Stages
from shardsim.hardware.kernel import FLAG_BYTES, Kernel, Steps
from shardsim.hardware.launch import Launch
from shardsim.hardware.recorder import Wait
from shardsim.hardware.sync import RingBuffer, Semaphore
from shardsim.ops.matmul.dram_sharded import WEIGHT_SLOTS
from shardsim.ops.matmul.problem import LHS, OUT, RHS
from shardsim.ops.matmul.work import Feed, Share, Work
from shardsim.tensors.tensor import Requests, Tensor, joined


def start_kernels(work: Work, launch: Launch) -> None:
    tiles, costs = _Tiles(work), _Costs.of(work)
    for chip in launch.chips:
        _ChipRun(work, tiles, costs, launch).start(chip)


def compute_cycles(work: Work) -> float:
    """What each core's compute kernel takes if it never waits."""
    costs = _Costs.of(work)
    earlier_steps = costs.first_step + (work.steps - 2) * costs.middle_step if work.steps > 1 else 0
    return len(work.blocks()) * (earlier_steps + costs.last_step + sum(costs.results))


class _Tiles:
    """The requests for any block of each operand."""

    def __init__(self, work: Work) -> None:
        self.work = work
        self.lhs, self.out = self._stack(LHS, work.lhs), self._stack(OUT, work.out)
        self.rhs = work.problem.tile_stack(RHS, work.rhs)
        self.init = self._stack(OUT, work.init) if work.init else None

    def _stack(self, operand: int, tensor: Tensor) -> Requests:
        stack = self.work.problem.tile_stack(operand, tensor)
        return stack.reshape(1, -1, *stack.shape[2:]) if self.work.fuse_batch else stack

    def inputs(self, operand: int, batch: int, start: int) -> Requests:
        """Those of one block of the output, with a first axis for the K step."""
        steps, span = self.work.steps, slice(start, start + self.work.blocking.block[operand])
        if operand == RHS:
            return self.rhs[batch, :, span].reshape(steps, -1, 3)
        rows = self.lhs[batch, span]
        by_step = rows.reshape(len(rows), steps, self.work.blocking.k_step, 3).swapaxes(0, 1)
        return by_step.reshape(steps, -1, 3)


@dataclass(frozen=True)
class _Costs:
    """The compute kernel's cycles."""

    first_step: float
    middle_step: float
    last_step: float  # before the first result; and then for each subblock of results
    results: list[float]

    @classmethod
    def of(cls, work: Work) -> "_Costs":
        numerics, blocking, problem = work.numerics, work.blocking, work.problem
        shapes = [(len(rows), blocking.k_step, len(cols)) for rows, cols in blocking.subblocks()]

        def step(*, first: bool, last: bool) -> list[Stages]:
            return [numerics.step(shape, first=first, last=last) for shape in shapes]

        def total(stages: list[Stages]) -> float:
            # The next step cannot start until the packer is done, if it adds in L1 or if the only
            # subblock has to be loaded back.
            drains = numerics.packer_l1_acc or len(stages) == 1
            return sum(each.cycles for each in stages) + drains * stages[-1].drain_cycles

        # The unpacker transposes rhs on the way in. Anything else takes a pass of its own.
        each_step = numerics.hardware.dense_cores.step_cycles
        if not problem.is_plain(LHS):
            each_step += numerics.rearrange(
                blocking.block[0] * blocking.k_step, numerics.lhs
            ).cycles
        if "n" not in problem.maps[RHS]:
            each_step += numerics.rearrange(
                blocking.block[1] * blocking.k_step, numerics.rhs
            ).cycles

        last_step, results = each_step, step(first=work.steps == 1, last=True)
        if numerics.bias:
            last_step += total(results)
            results = [numerics.bias_pass(m * n) for m, _, n in shapes]
        if not problem.is_plain(OUT):
            turns = [numerics.rearrange(m * n, numerics.out) for m, _, n in shapes]
            results = [stages + turn for stages, turn in zip(results, turns, strict=True)]
        return cls(
            each_step + total(step(first=True, last=False)),
            each_step + total(step(first=False, last=False)),
            last_step + results[0].drain_cycles,
            [stages.cycles for stages in results],
        )


@dataclass(frozen=True)
class _Inlet:
    """One core's end of a feed."""

    feed: Feed
    slots: RingBuffer
    ready: Semaphore  # counts receivers with a free slot, while this core is the sender
    flag: Semaphore

    @property
    def reason(self) -> Wait:
        return "multicast" if self.feed.rectangle else "buffer"

    def count_ready(self, _core: int) -> None:
        self.ready.give()


class _ChipRun:
    def __init__(self, work: Work, tiles: _Tiles, costs: _Costs, launch: Launch) -> None:
        self.work, self.tiles, self.costs, self.launch = work, tiles, costs, launch
        self.core = work.numerics.hardware.dense_cores
        self.shares = {share.core: share for share in work.shares}
        self.results = {core: launch.semaphore() for core in self.shares}
        self.stored = {core: launch.semaphore() for core in self.shares}
        self.inlets = [self._inlets(LHS, 2), self._inlets(RHS, WEIGHT_SLOTS if work.streams else 2)]

    def _inlets(self, operand: int, slots: int) -> dict[int, _Inlet]:
        launch = self.launch
        return {
            core: _Inlet(feed, launch.ring_buffer(slots), launch.semaphore(), launch.semaphore())
            for feed in self.work.feeds[operand]
            for core in dict.fromkeys(feed.receivers + feed.senders)
        }

    def start(self, chip: int) -> None:
        start = partial(self.launch.start, chip, issue_cycles=self.core.issue_cycles.matmul)
        # A shard's tiles follow each other in one channel, so no address has to be worked out.
        costs, rhs = self.core.issue_cycles, self.work.rhs.layout
        rhs_issue_cycles = costs.dram_read if rhs.sharded and rhs.buffer == "dram" else costs.matmul
        for core in self.inlets[LHS]:
            share = self.shares.get(core)
            network = share.networks[LHS] if share else 1
            start(core, "reader", self._read, network=network, share=0 if share else 1)
        for core, share in self.shares.items():
            writer, network = partial(self._write, share), share.networks[RHS]
            start(core, "writer", writer, network=network, issue_cycles=rhs_issue_cycles)
            start(core, "compute", self._compute, share=1)
            self.launch.work_planned += len(self.work.blocks()) * self.work.steps

    def _read(self, kernel: Kernel) -> Steps:
        """Returns once every block of lhs has been passed on, and every multicast acknowledged."""
        feed = self.inlets[LHS][kernel.core].feed
        for batch, row, _ in self.work.blocks():
            blocks = self.tiles.inputs(LHS, batch, feed.start + row)
            blocks = blocks[:, :0] if batch and self.work.keeps_lhs else blocks
            yield from self._bring(kernel, LHS, self.work.lhs, blocks)
        yield from kernel.barrier()

    def _write(self, share: Share, kernel: Kernel) -> Steps:
        """Returns once every block of rhs has been passed on, and every result is in place."""
        work, tiles = self.work, self.tiles
        height, width = work.blocking.block
        for batch, row, column in work.blocks():
            rows = slice(share.row + row, share.row + row + height)
            columns = slice(share.column + column, share.column + column + width)
            if work.init and tiles.init is not None:
                init = self._remote(kernel, work.init, tiles.init[batch, rows, columns])
                yield kernel.read_and_wait(init)
            blocks = tiles.inputs(RHS, batch, columns.start)
            if work.streams:
                yield from self._stream(kernel, blocks)
            else:
                yield from self._bring(kernel, RHS, work.rhs, blocks)
            if work.bias:
                yield from self._bring(kernel, RHS, work.bias, work.bias.tiles[:1, columns])
            yield from self._store(kernel, tiles.out[batch, rows, columns])
        self.stored[kernel.core].give()
        yield from kernel.barrier()

    def _compute(self, kernel: Kernel) -> Steps:
        work, costs = self.work, self.costs
        lhs, rhs = (inlets[kernel.core] for inlets in self.inlets)
        lhs_reason, rhs_reason, last_step = lhs.reason, rhs.reason, work.steps - 1
        for _ in work.blocks():
            for step in range(work.steps):
                yield kernel.wait(lhs.slots.front(), lhs_reason)
                yield kernel.wait(rhs.slots.front(), rhs_reason)
                if step < last_step:
                    yield kernel.work(costs.middle_step if step else costs.first_step)
                else:
                    yield from self._finish(kernel, rhs)
                lhs.slots.pop()
                rhs.slots.pop()
                self.launch.work_done += 1
        yield kernel.wait(self.stored[kernel.core].take(), "buffer")  # so its core is not idle yet

    def _finish(self, kernel: Kernel, rhs: _Inlet) -> Steps:
        """The last K step, which hands over results a subblock at a time."""
        yield kernel.work(self.costs.last_step)
        if self.work.bias:
            yield kernel.wait(rhs.slots.front(), rhs.reason)
            rhs.slots.pop()
        for cycles in self.costs.results:
            yield kernel.work(cycles)
            self.results[kernel.core].give()

    def _bring(self, kernel: Kernel, operand: int, tensor: Tensor, blocks: Requests) -> Steps:
        """Returns once this core has done its part in getting each block to a feed's receivers."""
        inlets = self.inlets[operand]
        inlet, in_shards = inlets[kernel.core], tensor.layout.in_l1_shards
        receives = kernel.core in inlet.feed.receivers
        multicasts = len(inlet.feed.receivers) > receives
        for step, sender in enumerate(inlet.feed.senders[: len(blocks)]):
            if receives:
                yield kernel.wait(inlet.slots.reserve(), "buffer")
            if kernel.core == sender:
                block = blocks[step]
                yield kernel.read_and_wait(
                    self._remote(kernel, tensor, block) if in_shards else block
                )
                if multicasts:
                    yield from self._multicast(kernel, inlets, tensor, len(block))
            elif receives:
                kernel.signal(sender, inlets[sender].count_ready, self.core.handshake_cycles)
                yield kernel.wait(inlet.flag.take(), "multicast")
            if receives:
                inlet.slots.push()

    def _multicast(
        self, kernel: Kernel, inlets: dict[int, _Inlet], tensor: Tensor, tiles: int
    ) -> Steps:
        inlet = inlets[kernel.core]
        feed = inlet.feed
        others = tuple(core for core in feed.receivers if core != kernel.core)
        yield kernel.wait(inlet.ready.take(len(others)), "multicast")
        yield kernel.work(self.core.handshake_cycles, "overhead")
        # A block that was read is in the sender's slot already. One from a shard has to loop back.
        loops_back = kernel.core in feed.receivers and tensor.layout.in_l1_shards
        sent = kernel.multicast(
            [tiles * tensor.layout.page_bytes] * (tiles > 0) + [FLAG_BYTES],
            tuple(core for core in feed.rectangle if loops_back or core != kernel.core),
            linked=True,
            listeners=feed.receivers if loops_back else others,
            landed=lambda core: inlets[core].flag.give(),
        )
        yield kernel.wait(inlet.flag.take() if loops_back else sent, "multicast")

    def _stream(self, kernel: Kernel, blocks: Requests) -> Steps:
        """Brings this worker's weights, asking for each block before awaiting the one before."""
        slots = self.inlets[RHS][kernel.core].slots
        per_packet = self.work.numerics.hardware.noc.packet_bytes // self.work.rhs.layout.page_bytes
        per_request = largest_divisor(blocks.shape[1], per_packet)
        arriving = None
        for block in joined(blocks, per_request).reshape(len(blocks), -1, 3):
            yield kernel.wait(slots.reserve(), "buffer")
            earlier, arriving = arriving, kernel.read(block)
            if earlier:
                yield kernel.wait(earlier, "dram")
                slots.push()
        assert arriving
        yield kernel.wait(arriving, "dram")
        slots.push()

    def _store(self, kernel: Kernel, block: Requests) -> Steps:
        """Writes a block of results: all at once when streaming, else a subblock at a time."""
        results, subblocks = self.results[kernel.core], self.work.blocking.subblocks()
        if self.work.streams:
            parts = [(len(subblocks), block)]
        else:
            parts = [(1, block[r.start : r.stop, c.start : c.stop]) for r, c in subblocks]
        for count, part in parts:
            yield kernel.wait(results.take(count), "buffer")
            yield kernel.write_and_wait(self._remote(kernel, self.work.out, part))

    def _remote(self, kernel: Kernel, tensor: Tensor, block: Requests) -> Requests:
        pages = tensor.away_from(kernel.core, block.reshape(-1, 3))
        return joined(pages) if self.work.streams and tensor.layout.in_l1_shards else pages
