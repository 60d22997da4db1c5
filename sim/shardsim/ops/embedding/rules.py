"""Lists what TT-NN needs of an embedding, although the hardware could do without it.

The rules are from tt-metal, `embedding/embedding.cpp` and `embedding_device_operation.cpp`.
"""

from collections.abc import Iterator

from shardsim.ops.base import BrokenRule
from shardsim.ops.plan import Arrangements
from shardsim.tensors.dtypes import DTypeName
from shardsim.tensors.layout import Layout

# Ids that name no dtype are i32. No id is negative, so those have the same bits as u32.
_ID_DTYPES = ("u32", "i32", "bf16")


def broken_by_ids(tensors: Arrangements) -> Iterator[BrokenRule]:
    """Yields the rule for ids. It is the backward op's only one that planning does not enforce."""
    if (dtype := tensors["input"].type.dtype) not in _ID_DTYPES:
        yield BrokenRule("input", f"ids must be u32 or bf16, not {dtype}", "give them dtype: u32")


def broken_by_operands(tensors: Arrangements) -> Iterator[BrokenRule]:
    yield from broken_by_ids(tensors)
    for port, noun in (("input", "ids"), ("weight", "table")):
        if tensors[port].layout.sharded:
            rule = f"an embedding's {noun} must be interleaved"
            yield BrokenRule(port, rule, f"give the {noun} layout: interleaved")


def broken_by_output(out: Layout, table: DTypeName, *, makes_tiles: bool) -> Iterator[BrokenRule]:
    """Yields the output's rules. `makes_tiles` tells whether the lookup itself writes tiles."""
    if not out.tiled and out.type.dtype != table:
        rule = "only an output in tiles may have another dtype than the table"
        yield BrokenRule("dtype", rule, "remove dtype, or use memory: {pages: tiles}")
    if out.sharded:
        yield from _broken_by_tile_shards(out) if makes_tiles else _broken_by_row_shards(out)


def _broken_by_tile_shards(out: Layout) -> Iterator[BrokenRule]:
    if any(size % side for size, side in zip(out.padded_shape, out.shard_shape, strict=True)):
        rule = "an embedding's shards of tiles must all be full"
        fix = f"use a shard_shape that divides {list(out.padded_shape)}"
        yield BrokenRule("memory", rule, fix)


def _broken_by_row_shards(out: Layout) -> Iterator[BrokenRule]:
    if out.kind != "height_sharded" or out.buffer != "l1":
        rule = "a lookup by rows can shard its output only by height, and in L1"
        fix = "use layout: height_sharded with buffer: l1"
        yield BrokenRule("memory", rule, fix if out.tiled else f"{fix}, or pages: tiles")
