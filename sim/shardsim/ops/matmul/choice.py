"""Picks a program where the workload names none.

For interleaved tensors this is TT-NN's rule. A tensor that the user has sharded picks the program
that can use it as it lies.
"""

from shardsim.config.integers import ceil_div
from shardsim.ops.matmul import dram_sharded
from shardsim.ops.matmul.blocks import buffer_bytes
from shardsim.ops.matmul.grid import l1_sharding, output_tiles
from shardsim.ops.matmul.program import FIELDS, ProgramKind
from shardsim.ops.matmul.work import Brief
from shardsim.tensors.dtypes import TILE

_NARROW_RATIO = 8


def choose_program(brief: Brief) -> ProgramKind:
    given = brief.program.model_fields_set
    possible = [kind for kind in FIELDS if given <= FIELDS[kind]] or list(FIELDS)
    if len(possible) == 1:
        return possible[0]
    rhs = brief.site.wish_of(brief.rhs)
    if (
        "dram_sharded" in possible
        and (rhs.buffer, rhs.layout) == ("dram", "width_sharded")
        and brief.problem.tiles("m") == 1
        and brief.site.wish_of(brief.lhs).layout in (None, "width_sharded")
        and brief.site.wish_of(brief.lhs).buffer != "dram"
        and brief.out_wish.layout in (None, "width_sharded")
        and brief.out_wish.buffer != "dram"
        and dram_sharded.suits(brief)
    ):
        return "dram_sharded"
    if sharded := l1_sharding(brief):
        return "mcast_2d" if sharded == "block_sharded" else "mcast_1d"
    return "mcast_1d" if _is_narrow(brief) else "mcast_2d"


def _is_narrow(brief: Brief) -> bool:
    rows, columns = output_tiles(brief)
    short, long = sorted((rows * TILE, columns * TILE))
    if short <= TILE or long // short > _NARROW_RATIO:
        return True
    room_bytes = brief.site.l1_room_bytes(brief.site.floor.dense_cores)
    sizes = (16, 8, 4, 2)
    fitting = (f for f in sizes if buffer_bytes(brief.numerics, f, f, 2) <= room_bytes)
    side = next(fitting, 1)
    down, across = ceil_div(rows, side), ceil_div(columns, side)
    grid = brief.program.grid or brief.site.hardware.dense_cores.grid
    return (down == 1 and 1 < across <= grid[0]) or (across == 1 and 1 < down <= grid[1])
