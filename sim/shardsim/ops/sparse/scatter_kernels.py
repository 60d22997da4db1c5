"""Runs the kernels of a scatter, in which every core is both a source and an owner.

In a round, a source sums its gradients by unique id and sends each owner one row for each. The
owner merges what it gets, and writes each of those rows once.
"""

from collections import defaultdict
from functools import partial

import numpy as np

from shardsim.config.integers import ceil_div
from shardsim.ops.plan import Tensors
from shardsim.ops.sparse.lookup_kernels import SCALE_AND_ADD
from shardsim.ops.sparse.scatter import Scatter
from shardsim.ops.sparse.scratchpad import ID_BYTES
from shardsim.ops.sparse.stack import without_blanks
from shardsim.runtime.kernel import Kernel, Steps
from shardsim.runtime.launch import Launch
from shardsim.runtime.sparse import SparseCore, run_sequences, sparse_cores
from shardsim.runtime.sync import Semaphore
from shardsim.tensors.tensor import Requests, requests

_LANDING_AREAS = 2  # so one round can arrive while the one before is applied


def start_scatters(scatters: list[Scatter], tensors: Tensors, launch: Launch) -> None:
    cores = sparse_cores(launch)
    run_sequences(
        cores, [_ScatterExchange(scatter, tensors, cores, launch).run for scatter in scatters]
    )


class _ScatterExchange:
    def __init__(
        self, scatter: Scatter, tensors: Tensors, cores: list[SparseCore], launch: Launch
    ) -> None:
        self.scatter, self.entries, self.stack = scatter, scatter.entries, scatter.stack
        self.tensors, self.cores, self.launch = tensors, cores, launch
        self.landed: dict[tuple[int, int], Semaphore] = defaultdict(launch.semaphore)
        self.applied = [0] * self.entries.minibatches  # cores that are done with each round
        self.credits = [launch.semaphore(_LANDING_AREAS) for _ in cores]
        launch.work_planned += len(cores) * self.entries.minibatches

    def run(self, core: SparseCore, kernel: Kernel) -> Steps:
        """Returns once this core has sent all its gradients, and written all its rows."""
        scatter = self.scatter
        if scatter.instructions is None:
            yield from core.write_spread(kernel, self._zero_fill(core))
        if scatter.keeps_gradients:
            samples = np.arange(self.entries.samples_per_core)
            yield from core.read_spread(
                kernel, self.stack.sample_requests(self.tensors, core.index, samples)
            )
        for round_ in range(self.entries.minibatches):
            yield from self._send(core, kernel, round_)
            yield from self._apply(core, kernel, round_)
            self.applied[round_] += 1
            self.launch.work_done += 1
            if self.applied[round_] == len(self.cores):
                for credit in self.credits:
                    credit.give()

    def _send(self, core: SparseCore, kernel: Kernel, round_: int) -> Steps:
        scatter, source = self.scatter, core.index
        minibatch, slice_ = divmod(round_, scatter.slices)
        if slice_ == 0:
            yield from core.read_spread(
                kernel, scatter.lookup.ids.requests(self.tensors, source, minibatch)
            )
        if not scatter.keeps_gradients:
            pages = self.stack.sample_requests(
                self.tensors, source, scatter.samples(source, round_)
            )
            yield from core.read_spread(kernel, pages)
        cycles = core.spec.dedup_cycles + core.row_cycles(self.stack.width, SCALE_AND_ADD)
        yield from core.compute_spread(
            kernel, int(self.entries.counts[source, round_].sum()), cycles
        )
        yield kernel.wait(self.credits[source].take(), "buffer")
        rows = self.entries.unique_counts[source, round_]
        row_bytes = scatter.lookup.schedule.scratchpad.sum_bytes + ID_BYTES
        for owner in sorted(np.flatnonzero(rows).tolist(), key=lambda o: (o - source) % len(rows)):
            landed = partial(self.landed[owner, round_].give, int(rows[owner]))
            core.send(kernel, self.cores[owner], int(rows[owner]) * row_bytes, landed)

    def _apply(self, core: SparseCore, kernel: Kernel, round_: int) -> Steps:
        scatter, owner, width = self.scatter, core.index, self.stack.width
        arriving = int(self.entries.unique_counts[:, round_, owner].sum())
        yield kernel.wait(self.landed[owner, round_].take(arriving), "noc")
        merge_cycles = core.spec.dedup_cycles + core.row_cycles(width, 1)
        yield from core.compute_spread(kernel, arriving, merge_cycles)
        tokens = scatter.tokens(owner, round_)
        owners, stacks = np.full(len(tokens), owner), (self.stack, *scatter.slots)
        pages = np.concatenate(
            [without_blanks(s.row_requests(self.tensors, owners, tokens)) for s in stacks]
        )
        if scatter.instructions is not None:
            yield from core.read_spread(kernel, pages)
            yield from core.compute_spread(
                kernel, len(tokens), core.row_cycles(width, scatter.instructions)
            )
        yield from core.write_spread(kernel, pages)

    def _zero_fill(self, core: SparseCore) -> Requests:
        """Returns the writes that zero a core's share of the output in every holder.

        The share is cut into a piece for each subcore.
        """
        tensor = self.tensors[self.stack.tables[0].port]
        pieces = core.spec.count * core.spec.subcores
        total_bytes = tensor.layout.bytes_per_holder
        piece_bytes = (
            ceil_div(total_bytes, pieces * tensor.layout.stride_bytes) * tensor.layout.stride_bytes
        )
        starts = np.arange(0, total_bytes, piece_bytes)[
            core.index % core.spec.count :: core.spec.count
        ]
        holders = np.array(tensor.layout.holders)
        # Each subcore starts on a different holder.
        turned = holders[(np.arange(len(starts))[:, None] + np.arange(len(holders))) % len(holders)]
        sizes = np.minimum(piece_bytes, total_bytes - starts)
        return requests(turned, tensor.address + starts[:, None], sizes[:, None])
