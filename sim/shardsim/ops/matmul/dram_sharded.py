"""The DRAM-sharded program: a worker beside each channel streams that channel's columns of the
weights, while the cores that hold the activations take turns to multicast them."""

import math
from dataclasses import dataclass, replace
from functools import partial

from shardsim.config.errors import CapacityError, InputError
from shardsim.config.integers import ceil_div, divisors
from shardsim.ops.matmul.numerics import Numerics
from shardsim.ops.matmul.problem import LHS, OUT, RHS
from shardsim.ops.matmul.work import Blocking, Brief, Feed, Share, Work
from shardsim.tensors.dtypes import TILE, tile_bytes
from shardsim.tensors.layout import Layout
from shardsim.tensors.memory import Buffer, Memory

WEIGHT_SLOTS = 3
_LARGEST_DEFAULT_K_STEP = 8  # these two are the choices of tt-metal's own Llama models
_LARGEST_DEFAULT_GRID = 8


def suits(brief: Brief) -> bool:
    """Whether it can run this problem with the weights as the user has sharded them."""
    site, n_tiles = brief.site, brief.problem.tiles("n")
    channels = min(site.hardware.dram.channels, site.hardware.dense_cores.count)
    layout = site.layout_of(brief.rhs, None)
    active = len(layout.holders) if layout else channels
    width = ceil_div(n_tiles, active)
    if _refusal(brief) or active > channels or (layout and layout.shard_pages[1] != width):
        return False
    budget = _Budget(brief.numerics, 1, brief.problem.tiles("k"), width, held_tiles=1)
    return budget.size_bytes(1) <= site.l1_room_bytes(site.floor.dense_cores)


def _refusal(brief: Brief) -> InputError | None:
    """Why the program cannot run this problem, whatever its settings."""
    problem, most_rows = brief.problem, brief.site.hardware.limits.dram_sharded_rows
    fix = "use kind: mcast_1d or mcast_2d"
    if problem.sizes["b"] > 1:
        return InputError("dram_sharded takes no batches", fix, "program.kind")
    if not all(problem.is_plain(operand) for operand in (LHS, RHS, OUT)):
        return InputError("dram_sharded cannot transpose or broadcast", fix, "indexing_maps")
    if most_rows and problem.sizes["m"] > most_rows:
        rule = f"M is {problem.sizes['m']}, and dram_sharded takes at most {most_rows} on this chip"
        return InputError(rule, f"use M <= {most_rows}, or {fix}", "lhs")
    return None


def plan(brief: Brief) -> Work:
    if error := _refusal(brief):
        raise error
    site, program, floor = brief.site, brief.program, brief.site.floor
    m_tiles, k_tiles, n_tiles = map(brief.problem.tiles, "mkn")
    if program.per_core_m not in (None, m_tiles):
        problem = f"{program.per_core_m} is not M in tiles"
        raise InputError(problem, f"use {m_tiles}", "program.per_core_m")

    team = _team_size(brief)
    channels = min(site.hardware.dram.channels, len(floor.dense_cores) // team)
    safe_width = ceil_div(n_tiles, channels * team) * team * TILE
    weight_rows = k_tiles * TILE
    weights = _width_sharded("dram", shard_shape=(weight_rows, safe_width))
    rhs = brief.operand(RHS, weights, partial(_check_weights, team, channels, weights))
    holders = _default_holders(brief)
    lhs = brief.operand(LHS, _width_sharded("l1", shards=holders), _check_activations)
    bias = None
    if brief.bias:
        like_weights = _width_sharded("dram", shard_shape=(TILE, rhs.layout.shard_shape[1]))
        bias = site.operand(brief.bias, like_weights, check=partial(_check_bias, rhs.layout))
    per_core_n = _output_shard_tiles(brief, len(lhs.layout.holders))
    init, out = brief.results(_width_sharded("l1", shard_shape=(m_tiles * TILE, per_core_n * TILE)))

    width = rhs.layout.shard_pages[1] // team
    workers = floor.workers(len(rhs.layout.holders), team)[: ceil_div(n_tiles, width)]
    held_tiles = lhs.layout.shard_pages[1]
    budget = _Budget(brief.numerics, m_tiles, k_tiles, width, held_tiles)
    room_bytes = site.l1_room_bytes(floor.rectangle([*workers, *lhs.layout.holders]))
    k_step = budget.choose_k_step(program.in0_block_w, room_bytes)
    steps = k_tiles // k_step
    senders = tuple(lhs.layout.holders[step * k_step // held_tiles] for step in range(steps))
    return Work(
        brief.problem,
        budget.numerics_for(k_step),
        Blocking(k_step, (m_tiles, width), (m_tiles, width), (1, budget.subblock_width)),
        [Share(core, 0, index * width) for index, core in enumerate(workers)],
        (
            [Feed(tuple(workers), senders, 0, tuple(floor.dense_cores))],
            [Feed((core,), (core,) * steps, index * width) for index, core in enumerate(workers)],
        ),
        lhs,
        rhs,
        bias,
        init,
        out,
        budget.size_bytes(k_step),
        {
            "kind": "dram_sharded",
            "in0_block_w": k_step,
            "per_core_m": m_tiles,
            "per_core_n": per_core_n,
            "num_workers_per_dram_bank": team,
        },
        streams=True,
    )


@dataclass(frozen=True)
class _Budget:
    """A worker's buffers in L1, as they depend on the K step."""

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
        lhs_slots = (2 if several else 1) + (k_step > self.held_tiles)  # one more to join shards in
        row = ceil_div(self.width, self.subblock_width) * self.subblock_width
        return (
            lhs_slots * self.m_tiles * k_step * tile_bytes(numerics.lhs)
            + (WEIGHT_SLOTS if several else 1) * k_step * self.width * tile_bytes(numerics.rhs)
            + self.m_tiles * row * numerics.result_tile_bytes
            + (row * tile_bytes(numerics.bias) if numerics.bias else 0)
        )

    def choose_k_step(self, given: int | None, room_bytes: int) -> int:
        held, key = self.held_tiles, "program.in0_block_w"
        legal = [d for d in divisors(self.k_tiles) if held % d == 0 or d % held == 0]
        fitting = [d for d in legal if self.size_bytes(d) <= room_bytes]
        if given is None:
            usual = [d for d in fitting if d <= min(held, _LARGEST_DEFAULT_K_STEP)]
            given = max(usual, default=1)
        elif given not in legal:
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
        return given


def _width_sharded(buffer: Buffer, **shards: object) -> Memory:
    return Memory.parse({"buffer": buffer, "layout": "width_sharded", "pages": "tiles", **shards})


def _team_size(brief: Brief) -> int:
    hardware, team = brief.site.hardware, brief.program.num_workers_per_dram_bank or 1
    most = min(hardware.limits.workers_per_channel or team, hardware.dense_cores.count)
    if team > most:
        problem = f"this chip cannot put {team} workers on a channel"
        raise InputError(problem, f"use at most {most}", "program.num_workers_per_dram_bank")
    return team


def _default_holders(brief: Brief) -> int:
    """The most cores that divide K and N in tiles and form a grid, and that suit a given step."""
    k_tiles, k_step = brief.problem.tiles("k"), brief.program.in0_block_w or 1
    steps = k_tiles // k_step if k_tiles % k_step == 0 else k_tiles
    columns, rows = (min(n, _LARGEST_DEFAULT_GRID) for n in brief.site.hardware.dense_cores.grid)
    grids = {x * y for x in range(1, columns + 1) for y in range(1, rows + 1)}
    usual = max(grids.intersection(divisors(math.gcd(steps, brief.problem.tiles("n")))))
    shard_bytes = brief.problem.tiles("m") * k_tiles // usual * tile_bytes(brief.numerics.lhs)
    crowds_l1 = shard_bytes > brief.site.hardware.dense_cores.l1_bytes // 4
    return max(grids.intersection(divisors(steps))) if crowds_l1 else usual


def _output_shard_tiles(brief: Brief, holders: int) -> int:
    memory, n_tiles = brief.memory, brief.problem.tiles("n")
    if memory.buffer == "dram" or memory.layout not in (None, "width_sharded"):
        fix = "leave memory out, and follow it with a reshard op if you need another layout"
        raise InputError("dram_sharded writes a width_sharded output in L1", fix, "memory")
    if memory.orientation == "column_major":
        raise InputError(
            "dram_sharded fills the grid row by row", "use row_major", "memory.orientation"
        )
    shards = math.prod(memory.grid) if memory.grid else memory.shards or holders
    wished = ceil_div(memory.shard_shape[1], TILE) if memory.shard_shape else None
    tiles = brief.program.per_core_n or wished or ceil_div(n_tiles, shards)
    cores = brief.site.hardware.dense_cores.count
    if ceil_div(n_tiles, tiles) > cores:
        raise CapacityError(
            f"{ceil_div(n_tiles, tiles)} output shards of {tiles} tiles do not fit {cores} cores",
            f"use per_core_n: {ceil_div(n_tiles, cores)} or more",
            "program.per_core_n",
        )
    return tiles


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
