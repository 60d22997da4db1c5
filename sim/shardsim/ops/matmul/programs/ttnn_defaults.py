"""Picks the program that TT-NN would, given no config or only a grid of cores.

It follows `matmul_program_config.cpp` in tt-metal. A tensor that the user has sharded picks the
program that can use it as it lies.
"""

import math

from shardsim.config.integers import ceil_div, largest_divisor
from shardsim.ops.context import Memories
from shardsim.ops.matmul.problem import LHS, RHS
from shardsim.ops.matmul.programs.base import MatmulRequest, Settings, l1_sharding
from shardsim.ops.matmul.programs.blocks import buffer_bytes
from shardsim.ops.matmul.programs.registry import ProgramKeys
from shardsim.ops.matmul.programs.reuse import Reuse

_NARROW_RATIO = 8
_K_STEP_ON_A_GRID = 4


def ttnn_default(request: MatmulRequest, keys: ProgramKeys, memories: Memories) -> Settings:
    """Returns the keys that TT-NN would choose, as far as a program's own defaults differ."""
    problem, room_bytes = request.problem, memories.l1_room_bytes
    if sharding := l1_sharding(request, memories):
        if problem.is_batched(RHS):
            return {"kind": "reuse"}
        if sharding == "block_sharded":
            return {"kind": "mcast_2d"}
        return {"kind": "mcast_1d"} | (_k_step_in_1d(request, keys.grid) if keys.grid else {})
    if problem.is_batched(RHS) and not problem.is_batched(LHS):
        return {"kind": "mcast_1d", "mcast_in0": False}
    if keys.grid and not problem.is_batched(RHS):
        return _on_a_grid(request, keys.grid)
    if keys.grid and Reuse(request, keys).fits_whole_matrices(room_bytes):
        return {"kind": "reuse"}
    return _with_no_config(request, keys, room_bytes)


def _on_a_grid(request: MatmulRequest, grid: tuple[int, int]) -> Settings:
    """Returns the choice for one rhs and a given grid, which folds the batches into M."""
    problem = request.problem
    m_tiles, k_tiles, n_tiles = map(problem.tiles, "mkn")
    rows = max(problem.sizes["b"], 1) * m_tiles
    if _is_narrow(rows, n_tiles) or 1 in (m_tiles, k_tiles, n_tiles):
        return {"kind": "mcast_1d", "mcast_in0": rows <= n_tiles} | _k_step_in_1d(request, grid)
    return {"kind": "mcast_2d", "in0_block_w": largest_divisor(k_tiles, _K_STEP_ON_A_GRID)}


def _k_step_in_1d(request: MatmulRequest, grid: tuple[int, int]) -> Settings:
    k_tiles = request.problem.tiles("k")
    return {"in0_block_w": largest_divisor(k_tiles, ceil_div(k_tiles, math.prod(grid)))}


def _with_no_config(request: MatmulRequest, keys: ProgramKeys, room_bytes: int) -> Settings:
    """Returns the choice that looks at one batch's output, and runs the batches in turn."""
    problem = request.problem
    rows, columns = problem.tiles("m"), problem.tiles("n")
    if keys.fuse_batch:
        rows *= max(problem.sizes["b"], 1)
    sides = (16, 8, 4, 2)
    side = next((s for s in sides if buffer_bytes(request.numerics, s, s, 2) <= room_bytes), 1)
    down, across = ceil_div(rows, side), ceil_div(columns, side)
    grid = request.grid(keys.grid)
    is_one_line = (down == 1 and 1 < across <= grid[0]) or (across == 1 and 1 < down <= grid[1])
    is_1d = is_one_line or _is_narrow(rows, columns) or 1 in (rows, columns)
    return {"kind": "mcast_1d" if is_1d else "mcast_2d", "fuse_batch": False}


def _is_narrow(rows: int, columns: int) -> bool:
    return max(rows, columns) // min(rows, columns) > _NARROW_RATIO
