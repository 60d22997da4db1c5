"""The 1D and 2D multicast programs, in which each core computes one rectangle of the output.

Cores that need the same blocks of an operand get them by one multicast. In 1D that is one operand
for all cores, and each core reads the other for itself. In 2D, lhs runs along the rows of the grid
and rhs down its columns.
"""

from collections import defaultdict

from shardsim.ops.base import TILES
from shardsim.ops.matmul.blocks import Blocks
from shardsim.ops.matmul.grid import Grid, fuses_batch
from shardsim.ops.matmul.problem import LHS, OUT, RHS
from shardsim.ops.matmul.program import ProgramKind
from shardsim.ops.matmul.work import Brief, Feed, Share, Work
from shardsim.tensors.dtypes import TILE
from shardsim.tensors.layout import Layout


def plan(brief: Brief, kind: ProgramKind) -> Work:
    site = brief.site
    grid = Grid.of(brief, kind)
    lhs = brief.operand(LHS, grid.memory_for(site.wish_of(brief.lhs), LHS), grid.check_lhs)
    rhs = brief.operand(RHS)
    bias = site.operand(brief.bias, TILES) if brief.bias else None
    memory = brief.memory.filled_from(grid.memory_for(brief.out_wish, OUT))
    init, out = brief.results(memory, grid.check_output)

    shares = grid.shares(swaps_networks=kind == "mcast_2d" and not lhs.layout.in_l1_shards)
    blocks = Blocks(grid, lhs.layout, out.layout)
    blocking = blocks.choose(site.l1_room_bytes(site.floor.rectangle([s.core for s in shares])))
    k_starts = range(0, brief.problem.tiles("k"), blocking.k_step)
    return Work(
        brief.problem,
        blocks.numerics_for(blocking.k_step),
        blocking,
        shares,
        (_feeds(grid, shares, LHS, k_starts, lhs.layout), _feeds(grid, shares, RHS, k_starts)),
        lhs,
        rhs,
        bias,
        init,
        out,
        blocks.size_bytes(blocking.block, blocking.k_step),
        grid.settings()
        | {
            "in0_block_w": blocking.k_step,
            "out_block_h": blocking.block[0],
            "out_block_w": blocking.block[1],
            "out_subblock_h": blocking.subblock[0],
            "out_subblock_w": blocking.subblock[1],
        },
        fuse_batch=fuses_batch(brief),
    )


def _feeds(
    grid: Grid, shares: list[Share], operand: int, k_starts: range, lhs: Layout | None = None
) -> list[Feed]:
    """The first core of each group reads and sends, unless the holders of lhs's shards do."""
    groups = defaultdict(list)
    for share in shares:
        groups[share.row if operand == LHS else share.column].append(share.core)
    feeds = []
    for start, cores in groups.items():
        senders = [cores[0]] * len(k_starts)
        if lhs and lhs.in_l1_shards and grid.sharding != "height_sharded":
            senders = [lhs.holder_of(start * TILE, k * TILE) for k in k_starts]
        shared = len({*cores, *senders}) > 1
        rectangle = grid.brief.site.floor.rectangle(cores) if shared else ()
        feeds.append(Feed(tuple(cores), tuple(senders), start, rectangle))
    return feeds
