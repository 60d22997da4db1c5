"""Holds a matmul's sizes, and its operands seen as plain [batch, rows, columns] stacks."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from shardsim.config.integers import ceil_div
from shardsim.ops.matmul.maps import BATCHED, PLAIN, Maps
from shardsim.tensors.dtypes import TILE, Array, Ints
from shardsim.tensors.placement import Shard
from shardsim.tensors.tensor import Requests, Tensor, stored_rows

LHS, RHS, OUT = range(3)

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Problem:
    """Describes a product. Its loop `b` runs over all of the output's batch axes at once."""

    maps: Maps  # in which an input has `b` only if it differs between batches
    sizes: dict[str, int]  # by loop
    batches: tuple[Shape, Shape, Shape]  # each operand's batch axes, from the first longer than 1
    output_shape: Shape
    sharded_loop: str  # the one that is dealt out to the chips; for `b`, only its first axis is

    def shard(self, operand: int, rank: int) -> Shard | None:
        """Returns how an operand is dealt out to the chips, by an axis counted from the end."""
        axis = self._sharded_axis(operand)
        return None if axis is None or -axis > rank else Shard(axis)

    def per_chip(self, chips: int) -> Self:
        shape = list(self.output_shape)
        if shard := self.shard(OUT, len(shape)):
            shape[shard.axis] = ceil_div(shape[shard.axis], chips)
        batches, share = self.batches, ceil_div(self.sizes["m"], chips)
        if self.sharded_loop == "b":
            lhs, rhs, out = ((ceil_div(first, chips), *rest) for first, *rest in batches)
            batches, share = (lhs, rhs, out), math.prod(out)
        sizes = self.sizes | {self.sharded_loop: share}
        return replace(self, sizes=sizes, batches=batches, output_shape=tuple(shape))

    def tiles(self, loop: str) -> int:
        return max(ceil_div(self.sizes[loop], TILE), 1)

    def is_plain(self, operand: int) -> bool:
        """Tells whether an operand's matrices are neither transposed nor broadcast."""
        return self.maps[operand].endswith(PLAIN[operand])

    def is_batched(self, operand: int) -> bool:
        """Tells whether an operand has several matrices."""
        return math.prod(self.batches[operand]) > 1

    def is_repeated(self, operand: int) -> bool:
        """Tells whether any of an operand's matrices serves several batches."""
        return self.sizes["b"] > 1 and self.batches[operand] != self.batches[OUT]

    def stack(self, operand: int, array: Array) -> Array:
        """Returns an operand's values as [batch, rows, columns], without a copy where it can."""
        loops, own = self.maps[operand], {"b": math.prod(self.batches[operand])}
        array = array.reshape([(self.sizes | own)[loop] for loop in loops])
        if "b" in loops and own["b"] != self.sizes["b"]:
            array = array[self._own_batches(operand)]
        return _spread(array, loops, BATCHED[operand], self.sizes)

    def unstack(self, stack: Array) -> Array:
        """Returns a stack of results in the shape that the output is stored in."""
        return (stack if self.is_plain(OUT) else stack.swapaxes(1, 2)).reshape(self.output_shape)

    def tile_stack(self, operand: int, tensor: Tensor) -> Requests:
        """Returns the request for each of an operand's tiles, as [batch, rows, columns]."""
        loops, tiles = self.maps[operand], tensor.tiles
        counts = {loop: self.tiles(loop) for loop in "mnk"} | {"b": max(self.sizes["b"], 1), "r": 3}
        shape = [counts[loop] for loop in loops.removeprefix("b") + "r"]
        if "b" not in loops:
            tiles = tiles.reshape(shape)
        else:
            batches = self._own_batches(operand) if self.sizes["b"] else np.zeros(1, np.int64)
            if len(loops) == 2:  # each batch is one row, so 32 of them share their tiles
                batches = stored_rows(tensor.layout, batches) // TILE
            tiles = tiles.reshape(-1, *shape)[batches]
        return _spread(tiles, loops + "r", BATCHED[operand] + "r", counts)

    def _own_batches(self, operand: int) -> Ints:
        """Returns which of an operand's own batches each of the output's uses."""
        own = self.batches[operand]
        return np.broadcast_to(np.arange(math.prod(own)).reshape(own), self.batches[OUT]).ravel()

    def _sharded_axis(self, operand: int) -> int | None:
        loops, batches = self.maps[operand].removeprefix("b"), self.batches[operand]
        if self.sharded_loop == "b":
            return -len(loops) - len(batches) if batches[0] > 1 else None
        return loops.index("m") - len(loops) if "m" in loops else None


def _spread(array: Array, loops: str, wanted: str, sizes: dict[str, int]) -> Array:
    """Returns the array with its axes ordered as `wanted`, repeated along the loops it lacks."""
    ordered = array.transpose([loops.index(loop) for loop in wanted if loop in loops])
    missing = [axis for axis, loop in enumerate(wanted) if loop not in loops]
    return np.broadcast_to(np.expand_dims(ordered, missing), [sizes[loop] for loop in wanted])
