"""Defines the groups of keys that several programs have. They go by TT-NN's names."""

from shardsim.config.model import Settings
from shardsim.config.numbers import Count, Size2D
from shardsim.ops.functions import Activation

# These decide only how a core works through its share, and so never how a tensor lies.
BLOCKING_KEYS = ("in0_block_w", "out_block_h", "out_block_w", "out_subblock_h", "out_subblock_w")


class CommonKeys(Settings):
    in0_block_w: Count | None = None
    fused_activation: Activation | None = None


class ShareKeys(CommonKeys):
    per_core_m: Count | None = None
    per_core_n: Count | None = None


class GridKeys(CommonKeys):
    grid: Size2D | None = None
    out_subblock_h: Count | None = None
    out_subblock_w: Count | None = None


class BlockKeys(GridKeys):
    out_block_h: Count | None = None
    out_block_w: Count | None = None
