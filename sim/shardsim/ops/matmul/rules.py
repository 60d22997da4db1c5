"""Lists the rules by which TT-NN refuses a matmul that Shardsim can run.

They are those of tt-metal's `matmul_device_operation.cpp` and `minimal_matmul`, as of TT-NN 0.81.1.
A config that could not run at all, such as a block that does not divide its share, is refused by
its program instead.
"""

from collections.abc import Callable, Iterator

from shardsim.config.integers import ceil_div
from shardsim.ops.base import BrokenRule
from shardsim.ops.matmul.plan import MatmulPlan
from shardsim.ops.matmul.problem import LHS, RHS
from shardsim.ops.plan import OUTPUT
from shardsim.tensors.dtypes import TILE

Rules = Iterator[BrokenRule]

_INTERLEAVED = "use layout: interleaved for it"


def broken_rules(plan: MatmulPlan) -> Rules:
    call = _Call(plan)
    for rules in (_any_program, *_RULES[plan.program["kind"]]):
        yield from rules(call)


class _Call:
    """Gives a plan in the terms of the rules. Sizes are in tiles."""

    def __init__(self, plan: MatmulPlan) -> None:
        self.plan, self.keys, self.problem = plan, plan.program, plan.split.problem
        self.lhs, self.rhs, self.out = (plan.tensors[p].layout for p in ("lhs", "rhs", OUTPUT))
        self.m, self.k, self.n = map(self.problem.tiles, "mkn")
        self.rows = self.m * (max(self.problem.sizes["b"], 1) if plan.split.fuse_batch else 1)
        self.per_core, self.block = plan.split.blocking.per_core, plan.split.blocking.block
        self.has_activation = plan.split.numerics.activation is not None


def _any_program(call: _Call) -> Rules:
    problem, keys = call.problem, call.keys
    if keys["kind"] != "minimal":
        for key, layout in (("lhs", call.lhs), ("memory", call.out)):
            if layout.sharded and layout.buffer == "dram":
                yield BrokenRule(key, "only rhs can be sharded in DRAM", _INTERLEAVED)
    if not problem.is_batched(RHS):
        return
    if problem.is_repeated(RHS) or (problem.is_repeated(LHS) and problem.is_batched(LHS)):
        rule = "an operand is broadcast over all batch axes or none"
        yield BrokenRule("rhs", rule, "give lhs and rhs the same batch axes", is_unavoidable=True)
    elif problem.is_repeated(LHS):
        subject = "one lhs for a batch of rhs"
        if keys.get("mcast_in0") is not False:
            rule = f"{subject} needs the 1D program with mcast_in0 off"
            fix = "use program: {kind: mcast_1d, mcast_in0: false}"
            if call.out.in_l1_shards:  # which that program fills only with fused batches
                fix += " and result_memory: l1"
            yield BrokenRule("program", rule, fix)
        if call.has_activation:
            fix = "use an elementwise op for it"
            rule = f"{subject} takes no activation"
            yield BrokenRule("program.fused_activation", rule, fix, is_unavoidable=True)
        if call.lhs.sharded:
            yield BrokenRule("lhs", f"{subject} must be interleaved", _INTERLEAVED)


def _multicast(call: _Call) -> Rules:
    problem = call.problem
    if call.rows > call.m > 1 and problem.maps[LHS].endswith("km"):
        rule = "a transposed lhs over one tile high cannot have its batches fused"
        yield BrokenRule("program.fuse_batch", rule, "use fuse_batch: false")
    if call.out.in_l1_shards and call.block[0] > 1 and call.block[1] < call.per_core[1]:
        rule = "a sharded output needs out_block_w to equal per_core_n, or out_block_h to be 1"
        yield BrokenRule("program", rule, "use out_block_h: 1, with out_subblock_h: 1")
    columns, rows = call.keys["grid"]
    places = map(call.plan.floor.position, call.out.holders if call.out.in_l1_shards else ())
    if any(x >= columns or y >= rows for x, y in places):
        rule = "the output's shards must lie within the program's grid"
        yield BrokenRule("memory", rule, f"use grid: [{columns}, {rows}] for both")


def _one_dimensional(call: _Call) -> Rules:
    if call.lhs.in_l1_shards and call.lhs.orientation != "row_major":
        yield BrokenRule("lhs", "the 1D program needs row-major shards of lhs", "use row_major")
    yield from _multicasting_lhs(call) if call.keys["mcast_in0"] else _multicasting_rhs(call)


def _multicasting_lhs(call: _Call) -> Rules:
    if (call.lhs.in_l1_shards or call.out.in_l1_shards) and call.per_core[0] != call.rows:
        rule = "with mcast_in0, a sharded lhs or output needs per_core_m to be M in tiles"
        yield BrokenRule("program.per_core_m", rule, f"use {call.rows}")
    if not call.rhs.in_l1_shards:
        return
    width = call.per_core[1] * TILE
    shards = f"use layout: width_sharded with shards {width} wide for it"
    if (call.rhs.kind, call.rhs.shard_shape[1]) != ("width_sharded", width):
        rule = "with mcast_in0, an rhs in L1 can be sharded only by width, as per_core_n says"
        yield BrokenRule("rhs", rule, f"{shards}, or interleaved")
    elif (bias := call.plan.tensors.get("bias")) and not (
        bias.layout.sharded and bias.layout.shard_shape[1] == width
    ):
        yield BrokenRule("bias", "a bias must be sharded like an rhs that is sharded in L1", shards)


def _multicasting_rhs(call: _Call) -> Rules:
    (height, width), subject = call.per_core, "with mcast_in0 off"
    if call.rhs.sharded:
        yield BrokenRule("rhs", f"{subject}, rhs must be interleaved", _INTERLEAVED)
    if call.out.in_l1_shards and width != call.n:
        rule = f"{subject}, a sharded output needs per_core_n to be N in tiles"
        yield BrokenRule("program.per_core_n", rule, f"use {call.n}")
    elif ceil_div(call.n, call.block[1]) < width // call.block[1]:
        rule = f"{subject}, no block may lie wholly past N"
        yield BrokenRule("program.per_core_n", rule, f"use {call.n}, with blocks that divide it")
    if call.rows < height != call.block[0]:
        rule = f"{subject}, a lone core whose share ends past M must hold it as one block"
        yield BrokenRule("program.per_core_m", rule, f"use {call.rows}, with blocks that divide it")


def _two_dimensional(call: _Call) -> Rules:
    is_transposed = call.keys["transpose_mcast"]
    if call.per_core[0] > call.rows:
        rule = "per_core_m may not be above M in tiles"
        yield BrokenRule("program.per_core_m", rule, f"use {call.rows}")
    if call.lhs.in_l1_shards and call.lhs.kind == "height_sharded":
        if is_transposed:
            rule = "transpose_mcast takes no height-sharded lhs"
            yield BrokenRule("program.transpose_mcast", rule, "use a block_sharded lhs")
        if call.keys["in0_block_w"] != call.k:
            rule = "in 2D, a height-sharded lhs needs in0_block_w to be K in tiles"
            yield BrokenRule("program.in0_block_w", rule, f"use {call.k}")
    elif call.lhs.in_l1_shards and (call.lhs.orientation == "column_major") != is_transposed:
        rule = "lhs must be column-major with transpose_mcast, and row-major without"
        fix = f"use orientation: {'column_major' if is_transposed else 'row_major'} for it"
        yield BrokenRule("lhs", rule, fix)
    if call.rhs.sharded and is_transposed:
        yield BrokenRule("rhs", "transpose_mcast takes no sharded rhs", _INTERLEAVED)
    elif call.rhs.sharded and (rule := _sharded_rhs_in_2d(call)):
        yield BrokenRule("rhs", f"in 2D, {rule}", _INTERLEAVED)


def _sharded_rhs_in_2d(call: _Call) -> str:
    """Returns the first rule that a sharded rhs breaks, or "" if it breaks none."""
    rhs = call.rhs
    if rhs.kind == "block_sharded":
        return "rhs can be sharded only by width or height"
    if rhs.kind == "height_sharded":
        is_fused = call.keys["fuse_batch"]
        if rhs.buffer != "dram" or is_fused or rhs.shard_pages[0] % call.k:
            return "a height-sharded rhs must lie in DRAM in whole matrices, with fuse_batch off"
    elif rhs.buffer == "l1":
        rows_of_cores = {call.plan.floor.position(core)[1] for core in rhs.holders}
        if call.lhs.kind == "block_sharded":
            return "an rhs that is sharded in L1 takes no block-sharded lhs"
        if rhs.shard_pages[1] != call.per_core[1] or len(rows_of_cores) > 1:
            return "an rhs in L1 needs its shards per_core_n wide, on one row of cores"
    return ""


def _reuse(call: _Call) -> Rules:
    lhs, rhs = call.lhs, call.rhs
    if call.problem.is_batched(LHS) and not call.problem.is_batched(RHS):
        yield BrokenRule("program.kind", "reuse needs an rhs for each batch", "use mcast_2d")
    if call.per_core[1] != call.n:
        rule = "reuse needs per_core_n to be N in tiles"
        yield BrokenRule("program.per_core_n", rule, f"use {call.n}")
    if call.has_activation:
        fix = "use an elementwise op for it"
        yield BrokenRule("program.fused_activation", "reuse fuses no activation", fix)
    if lhs.in_l1_shards and call.keys["in0_block_w"] != call.k:
        rule = "in reuse, a sharded lhs needs in0_block_w to be K in tiles"
        yield BrokenRule("program.in0_block_w", rule, f"use {call.k}")
    if lhs.in_l1_shards and call.out.in_l1_shards and lhs.kind != call.out.kind:
        rule = "a sharded output must have the layout of a sharded lhs"
        yield BrokenRule("memory", rule, f"use layout: {lhs.kind}")
    if rhs.sharded:
        batches, spare_rows = divmod(call.keys["per_core_m"], call.m)
        height = batches * rhs.padded_shape[0] // max(call.problem.sizes["b"], 1)
        has_batches = not spare_rows and rhs.shard_shape == (height, rhs.padded_shape[1])
        is_like_lhs = not lhs.sharded or (lhs.kind, lhs.holders) == (rhs.kind, rhs.holders)
        if not (rhs.in_l1_shards and rhs.kind != "width_sharded" and has_batches and is_like_lhs):
            rule = "in reuse, each shard of rhs must hold one core's own batches in its L1"
            yield BrokenRule("rhs", rule, _INTERLEAVED)


def _minimal(call: _Call) -> Rules:
    if min(call.keys["grid"]) < 2:
        yield BrokenRule("program.grid", "minimal_matmul needs 2x2 cores or more", "use [2, 2]")
    if not call.problem.is_plain(RHS):
        yield BrokenRule("program.kind", "minimal_matmul transposes nothing", "use mcast_2d")


_RULES: dict[str, tuple[Callable[[_Call], Rules], ...]] = {
    "dram_sharded": (),  # all of its rules are needed for it to run at all
    "mcast_1d": (_multicast, _one_dimensional),
    "mcast_2d": (_multicast, _two_dimensional),
    "reuse": (_reuse,),
    "minimal": (_minimal,),
}
