"""Defines the DRAM-sharded program, for a few rows of activations.

A worker beside each channel streams that channel's columns of the weights, while the cores that
hold the activations take turns to multicast them.
"""

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from functools import partial

from shardsim.config.errors import CapacityError, InputError
from shardsim.config.integers import ceil_div, divisors, largest_divisor
from shardsim.config.numbers import Count
from shardsim.ops.context import Memories, Need
from shardsim.ops.matmul.kernels import ChipKernels, Dataflow
from shardsim.ops.matmul.numerics import Numerics
from shardsim.ops.matmul.plan import MatmulPlan
from shardsim.ops.matmul.problem import LHS, OUT, RHS
from shardsim.ops.matmul.programs.base import MatmulRequest, Program, Settings
from shardsim.ops.matmul.programs.keys import ShareKeys
from shardsim.ops.matmul.split import Blocking, Feed, Share, WorkSplit
from shardsim.ops.plan import Arrangements
from shardsim.runtime.kernel import Kernel, Steps
from shardsim.tensors.dtypes import TILE, tile_bytes
from shardsim.tensors.layout import Layout
from shardsim.tensors.memory import Buffer, Memory
from shardsim.tensors.tensor import Requests, joined

WEIGHT_SLOTS = 3
_LARGEST_DEFAULT_K_STEP = 8  # these two are the choices of tt-metal's own Llama models
_LARGEST_DEFAULT_GRID = 8
_CROWDING = 8  # a shard of over one part in so many of L1 leaves too little for buffers
_MOST_TUNED_WORKERS = 3  # for each channel
_SHARD_COUNTS = (64, 32, 16, 8)  # of lhs; each stands for the largest divisor of K up to it


class DramShardedKeys(ShareKeys):
    num_workers_per_dram_bank: Count | None = None


class DramSharded(Program[DramShardedKeys]):
    kind = "dram_sharded"
    key_class = DramShardedKeys

    def suits(self, memories: Memories) -> bool:
        """Tells whether the user has sharded the weights for this program, and it can run."""
        request, problem = self.request, self.request.problem
        rhs = memories.requested("rhs")
        others = request.requested_lhs(memories), request.requested_output(memories)
        if (
            (rhs.buffer, rhs.layout) != ("dram", "width_sharded")
            or any(m.layout not in (None, "width_sharded") or m.buffer == "dram" for m in others)
            or problem.tiles("m") > 1
            or self._refusal()
        ):
            return False
        hardware, layout = request.floor.hardware, memories.fixed("rhs")
        channels = min(hardware.dram.channels, hardware.dense_cores.count)
        active = len(layout.holders) if layout else channels
        width = ceil_div(problem.tiles("n"), active)
        if active > channels or (layout and layout.shard_pages[1] != width):
            return False
        budget = _Budget(request.numerics, 1, problem.tiles("k"), width, held_tiles=1)
        return budget.size_bytes(1) <= memories.l1_room_bytes

    def layouts(self, memories: Memories) -> Generator[Need, Layout, DramShardedKeys]:
        if error := self._refusal():
            raise error
        request, hardware = self.request, self.request.floor.hardware
        m_tiles, k_tiles, n_tiles = map(request.problem.tiles, "mkn")
        if self.keys.per_core_m not in (None, m_tiles):
            problem = f"{self.keys.per_core_m} is not M in tiles"
            raise InputError(problem, f"use {m_tiles}", "program.per_core_m")
        team = self._team_size()
        channels = min(hardware.dram.channels, hardware.dense_cores.count // team)
        safe_width = ceil_div(n_tiles, channels * team) * team * TILE
        weights = _width_sharded("dram", shard_shape=(k_tiles * TILE, safe_width))
        rhs = yield Need("rhs", weights, partial(_check_weights, team, channels, weights))
        activations = _width_sharded("l1", shards=self._default_holders())
        lhs = yield request.lhs_need(activations, _check_activations)
        if request.numerics.bias:
            like_weights = _width_sharded("dram", shard_shape=(TILE, rhs.shard_shape[1]))
            yield Need("bias", like_weights, partial(_check_bias, rhs))
        per_core_n = self._output_shard_tiles(len(lhs.holders))
        yield from request.result_needs(
            _width_sharded("l1", shard_shape=(m_tiles * TILE, per_core_n * TILE))
        )
        return self.keys.model_copy(update={"per_core_n": per_core_n})

    def plans(self, tensors: Arrangements, l1_room_bytes: int) -> Iterator[MatmulPlan]:
        request, floor, team = self.request, self.request.floor, self._team_size()
        lhs, rhs = tensors["lhs"].layout, tensors["rhs"].layout
        m_tiles, k_tiles, n_tiles = map(request.problem.tiles, "mkn")
        width, held_tiles = rhs.shard_pages[1] // team, lhs.shard_pages[1]
        workers = floor.workers(len(rhs.holders), team)[: ceil_div(n_tiles, width)]
        budget = _Budget(request.numerics, m_tiles, k_tiles, width, held_tiles)
        shares = [Share(core, 0, index * width) for index, core in enumerate(workers)]
        for k_step in budget.k_steps(self.keys.in0_block_w, l1_room_bytes):
            steps = k_tiles // k_step
            senders = tuple(lhs.holders[step * k_step // held_tiles] for step in range(steps))
            split = WorkSplit(
                request.problem,
                budget.numerics_for(k_step),
                Blocking(k_step, (m_tiles, width), (m_tiles, width), (1, budget.subblock_width)),
                shares,
                (
                    [Feed(tuple(workers), senders, 0, tuple(floor.dense_cores))],
                    [Feed((share.core,), (share.core,) * steps, share.column) for share in shares],
                ),
                budget.size_bytes(k_step),
            )
            settings = {
                "kind": self.kind,
                "in0_block_w": k_step,
                "per_core_m": m_tiles,
                "per_core_n": self.keys.per_core_n,
                "num_workers_per_dram_bank": team,
            }
            yield MatmulPlan(floor, tensors, request.whole, split, settings, _STREAMING)

    @classmethod
    def variants(cls, request: MatmulRequest) -> Iterator[Settings]:
        """Yields each number of workers to a channel."""
        most = min(request.floor.hardware.limits.workers_per_channel or 2, _MOST_TUNED_WORKERS)
        if not cls(request, DramShardedKeys())._refusal():
            yield from ({"num_workers_per_dram_bank": team} for team in range(1, most + 1))

    def shardings(self) -> Iterator[Settings]:
        k_tiles = self.request.problem.tiles("k")
        cores = self.request.floor.hardware.dense_cores.count
        for shards in dict.fromkeys(
            largest_divisor(k_tiles, min(most, cores)) for most in _SHARD_COUNTS
        ):
            yield {"layout": "width_sharded", "shards": shards}

    def _refusal(self) -> InputError | None:
        """Returns why the program cannot run this problem whatever its settings, if it cannot."""
        problem, most = self.request.problem, self.request.floor.hardware.limits.dram_sharded_rows
        fix = "use kind: mcast_1d or mcast_2d"
        if problem.sizes["b"] > 1:
            return InputError("dram_sharded takes no batches", fix, "program.kind")
        if not all(problem.is_plain(operand) for operand in (LHS, RHS, OUT)):
            return InputError("dram_sharded cannot transpose or broadcast", fix, "indexing_maps")
        if most and problem.sizes["m"] > most:
            rule = f"M is {problem.sizes['m']}, and dram_sharded takes at most {most} on this chip"
            return InputError(rule, f"use M <= {most}, or {fix}", "lhs")
        return None

    def _team_size(self) -> int:
        """Returns how many workers share each channel."""
        hardware, team = self.request.floor.hardware, self.keys.num_workers_per_dram_bank or 1
        most = min(hardware.limits.workers_per_channel or team, hardware.dense_cores.count)
        if team > most:
            problem = f"this chip cannot put {team} workers on a channel"
            raise InputError(problem, f"use at most {most}", "program.num_workers_per_dram_bank")
        return team

    def _default_holders(self) -> int:
        """Returns the most cores that form a grid, divide K and N, and suit any given K step."""
        problem, core = self.request.problem, self.request.floor.hardware.dense_cores
        k_tiles, k_step = problem.tiles("k"), self.keys.in0_block_w or 1
        steps = k_tiles // k_step if k_tiles % k_step == 0 else k_tiles
        columns, rows = (min(n, _LARGEST_DEFAULT_GRID) for n in core.grid)
        grids = {x * y for x in range(1, columns + 1) for y in range(1, rows + 1)}
        usual = max(grids.intersection(divisors(math.gcd(steps, problem.tiles("n")))))
        shard_bytes = problem.tiles("m") * k_tiles // usual * tile_bytes(self.request.numerics.lhs)
        crowds_l1 = shard_bytes > core.l1_bytes // _CROWDING
        return max(grids.intersection(divisors(steps))) if crowds_l1 else usual

    def _output_shard_tiles(self, holders: int) -> int:
        memory, n_tiles = self.request.memory, self.request.problem.tiles("n")
        key, core = self.request.memory_key, self.request.floor.hardware.dense_cores
        if memory.buffer == "dram" or memory.layout not in (None, "width_sharded"):
            fix = "use result_memory: {layout: width_sharded}, from which it is moved to memory"
            raise InputError("dram_sharded writes a width_sharded output in L1", fix, key)
        if memory.orientation == "column_major":
            problem = "dram_sharded fills the grid row by row"
            raise InputError(problem, "use row_major", (key, "orientation"))
        row_bytes = (
            self.request.problem.tiles("m") * n_tiles * tile_bytes(self.request.numerics.out)
        )
        usual = core.count if row_bytes // holders > core.l1_bytes // _CROWDING else holders
        shards = math.prod(memory.grid) if memory.grid else memory.shards or usual
        requested = ceil_div(memory.shard_shape[1], TILE) if memory.shard_shape else None
        tiles = self.keys.per_core_n or requested or ceil_div(n_tiles, shards)
        needed, cores = ceil_div(n_tiles, tiles), core.count
        if needed > cores:
            raise CapacityError(
                f"{needed} output shards of {tiles} tiles do not fit {cores} cores",
                f"use per_core_n: {ceil_div(n_tiles, cores)} or more",
                "program.per_core_n",
            )
        return tiles


def _stream_weights(kernels: ChipKernels, kernel: Kernel, blocks: Requests) -> Steps:
    """Reads a worker's weights in runs of tiles, asking for each block before awaiting the last."""
    slots = kernels.inlets[RHS][kernel.core].slots
    per_packet = kernels.hardware.noc.packet_bytes // kernels.tensors["rhs"].layout.page_bytes
    per_request = largest_divisor(blocks.shape[1], per_packet)
    kernel.issue_cycles, arriving = kernels.hardware.dense_cores.issue_cycles.dram_read, None
    for block in joined(blocks, per_request).reshape(len(blocks), -1, 3):
        yield kernel.wait(slots.reserve(), "buffer")
        earlier, arriving = arriving, kernel.read(block)
        if earlier:
            yield kernel.wait(earlier, "dram")
            slots.push()
    assert arriving
    yield kernel.wait(arriving, "dram")
    slots.push()


def _write_at_once(blocking: Blocking, block: Requests) -> list[tuple[int, Requests]]:
    return [(len(blocking.subblocks()), block)]


_STREAMING = Dataflow(WEIGHT_SLOTS, _stream_weights, _write_at_once, joined, reads_ahead=True)


@dataclass(frozen=True)
class _Budget:
    """Sizes a worker's buffers in L1 for any K step."""

    numerics: Numerics
    m_tiles: int
    k_tiles: int
    width: int
    held_tiles: int  # of K, by each holder of activations

    @property
    def subblock_width(self) -> int:
        return ceil_div(self.width, ceil_div(self.width, self.numerics.dest_tiles))

    def numerics_for(self, k_step: int) -> Numerics:
        adds_in_l1 = self.numerics.packer_l1_acc and k_step < self.k_tiles
        return replace(self.numerics, packer_l1_acc=adds_in_l1)

    def size_bytes(self, k_step: int) -> int:
        numerics, several = self.numerics_for(k_step), k_step < self.k_tiles
        lhs_slots = 2 if several else 1
        if k_step > self.held_tiles:
            lhs_slots += 1  # in which to join shards
        row = ceil_div(self.width, self.subblock_width) * self.subblock_width
        return (
            lhs_slots * self.m_tiles * k_step * tile_bytes(numerics.lhs)
            + (WEIGHT_SLOTS if several else 1) * k_step * self.width * tile_bytes(numerics.rhs)
            + self.m_tiles * row * numerics.result_tile_bytes
            + (row * tile_bytes(numerics.bias) if numerics.bias else 0)
        )

    def k_steps(self, given: int | None, room_bytes: int) -> list[int]:
        """Returns the given K step, or all that fit with that of tt-metal's models first."""
        held, key = self.held_tiles, "program.in0_block_w"
        legal = [d for d in divisors(self.k_tiles) if held % d == 0 or d % held == 0]
        fitting = [d for d in legal if self.size_bytes(d) <= room_bytes]
        if given is None and fitting:
            usual = min(held, _LARGEST_DEFAULT_K_STEP)
            return sorted(fitting, key=lambda step: (step > usual, abs(step - usual)))
        given = given or 1
        if given not in legal:
            problem = f"{given} does not divide K, which is {self.k_tiles} tiles"
            if self.k_tiles % given == 0:
                problem = f"{given} is neither a divisor nor a multiple of lhs's {held}-tile shards"
            raise InputError(problem, f"use one of {fitting or legal}", key)
        if given not in fitting:
            fix = "use a narrower N, smaller dtypes, fewer tensors in L1, or kind: mcast_1d"
            raise CapacityError(
                f"with in0_block_w {given}, buffers need {self.size_bytes(given):,} B of each "
                f"worker's L1, and {room_bytes:,} B are available",
                f"use in0_block_w: {fitting[-1]}, the largest that fits" if fitting else fix,
                key,
            )
        return [given]


def _width_sharded(buffer: Buffer, **shards: object) -> Memory:
    return Memory.parse({"buffer": buffer, "layout": "width_sharded", "pages": "tiles", **shards})


def _check_width_sharded(layout: Layout, buffer: Buffer, what: str) -> None:
    if (layout.buffer, layout.kind, layout.orientation) != (buffer, "width_sharded", "row_major"):
        found = f"{layout.kind} in {layout.buffer}"
        found += ", column_major" if layout.orientation != "row_major" else ""
        raise InputError(
            f"dram_sharded needs its {what} width_sharded in {buffer}, row_major; not {found}",
            f"use memory: {{buffer: {buffer}, layout: width_sharded}}, or leave memory out",
        )


def _check_activations(layout: Layout) -> None:
    _check_width_sharded(layout, "l1", "lhs")
    k_tiles, held = layout.padded_shape[1] // TILE, layout.shard_pages[1]
    if k_tiles % held or layout.spare_holders:
        asked = len(layout.holders) + layout.spare_holders
        even = max(d for d in divisors(k_tiles) if d <= asked)
        raise InputError(
            f"dram_sharded needs an equal shard on each core, and K's {k_tiles} tiles do not "
            f"divide over {asked} cores in shards of {held}",
            f"use shards: {even}",
        )


def _check_weights(team: int, channels: int, safe: Memory, layout: Layout) -> None:
    _check_width_sharded(layout, "dram", "rhs")
    n_tiles, active = layout.padded_shape[1] // TILE, len(layout.holders)
    assert safe.shard_shape
    fix = f"use shard_shape: {list(safe.shard_shape)}, or leave it out"
    if active > channels:
        raise InputError(f"{active} shards need more workers than the chip has cores", fix)
    if layout.shard_pages[1] != (shared := team * ceil_div(n_tiles, active * team)):
        raise InputError(
            f"shards are {layout.shard_shape[1]} wide, but the workers of each of the {active} "
            f"channels compute {shared * TILE} columns",
            fix,
        )


def _check_bias(weights: Layout, layout: Layout) -> None:
    _check_width_sharded(layout, "dram", "bias")
    if layout.shard_shape[1] != weights.shard_shape[1]:
        fix = f"use shard_shape: [{TILE}, {weights.shard_shape[1]}], or leave memory out"
        raise InputError("the bias must be sharded like the weights", fix)
