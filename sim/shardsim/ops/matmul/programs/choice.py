"""Picks a program where the workload names none.

For interleaved tensors this is TT-NN's rule. A tensor that the user has sharded picks the program
that can use it as it lies.
"""

from shardsim.config.integers import ceil_div
from shardsim.ops.context import Memories
from shardsim.ops.matmul.programs.base import MatmulRequest
from shardsim.ops.matmul.programs.blocks import buffer_bytes
from shardsim.ops.matmul.programs.dram_sharded import DramSharded
from shardsim.ops.matmul.programs.multicast import l1_sharding, output_tiles
from shardsim.ops.matmul.programs.registry import FIELDS, ProgramKeys, ProgramKind
from shardsim.tensors.dtypes import TILE

_NARROW_RATIO = 8


def choose_program(request: MatmulRequest, keys: ProgramKeys, memories: Memories) -> ProgramKind:
    possible = [kind for kind in FIELDS if keys.model_fields_set <= FIELDS[kind]] or list(FIELDS)
    if len(possible) == 1:
        return possible[0]
    if "dram_sharded" in possible and DramSharded(request, keys).suits(memories):
        return "dram_sharded"
    if sharded := l1_sharding(request, memories):
        return "mcast_2d" if sharded == "block_sharded" else "mcast_1d"
    return "mcast_1d" if _is_narrow(request, keys, memories.l1_room_bytes) else "mcast_2d"


def _is_narrow(request: MatmulRequest, keys: ProgramKeys, room_bytes: int) -> bool:
    """Tells whether the output would keep only one line of a 2D grid busy."""
    rows, columns = output_tiles(request.problem, keys)
    short, long = sorted((rows * TILE, columns * TILE))
    if short <= TILE or long // short > _NARROW_RATIO:
        return True
    sides = (16, 8, 4, 2)
    side = next((s for s in sides if buffer_bytes(request.numerics, s, s, 2) <= room_bytes), 1)
    down, across = ceil_div(rows, side), ceil_div(columns, side)
    grid = keys.grid or request.floor.hardware.dense_cores.grid
    return (down == 1 and 1 < across <= grid[0]) or (across == 1 and 1 < down <= grid[1])
