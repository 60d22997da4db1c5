"""Picks a program where the workload names none.

For interleaved tensors this is TT-NN's rule. A tensor that the user has sharded picks the program
that can use it as it lies.
"""

from shardsim.config.integers import ceil_div
from shardsim.ops.matmul import dram_sharded
from shardsim.ops.matmul.blocks import buffer_bytes
from shardsim.ops.matmul.grid import l1_sharding, output_tiles
from shardsim.ops.matmul.program import FIELDS, ProgramKind
from shardsim.ops.matmul.work import Request
from shardsim.tensors.dtypes import TILE

_NARROW_RATIO = 8


def choose_program(request: Request) -> ProgramKind:
    given = request.program.model_fields_set
    possible = [kind for kind in FIELDS if given <= FIELDS[kind]] or list(FIELDS)
    if len(possible) == 1:
        return possible[0]
    rhs = request.site.wish_of(request.rhs)
    if (
        "dram_sharded" in possible
        and (rhs.buffer, rhs.layout) == ("dram", "width_sharded")
        and request.problem.tiles("m") == 1
        and request.site.wish_of(request.lhs).layout in (None, "width_sharded")
        and request.site.wish_of(request.lhs).buffer != "dram"
        and request.out_wish.layout in (None, "width_sharded")
        and request.out_wish.buffer != "dram"
        and dram_sharded.suits(request)
    ):
        return "dram_sharded"
    if sharded := l1_sharding(request):
        return "mcast_2d" if sharded == "block_sharded" else "mcast_1d"
    return "mcast_1d" if _is_narrow(request) else "mcast_2d"


def _is_narrow(request: Request) -> bool:
    rows, columns = output_tiles(request)
    short, long = sorted((rows * TILE, columns * TILE))
    if short <= TILE or long // short > _NARROW_RATIO:
        return True
    room_bytes = request.site.l1_room_bytes(request.site.floor.dense_cores)
    sizes = (16, 8, 4, 2)
    fitting = (f for f in sizes if buffer_bytes(request.numerics, f, f, 2) <= room_bytes)
    side = next(fitting, 1)
    down, across = ceil_div(rows, side), ceil_div(columns, side)
    grid = request.program.grid or request.site.hardware.dense_cores.grid
    return (down == 1 and 1 < across <= grid[0]) or (across == 1 and 1 < down <= grid[1])
