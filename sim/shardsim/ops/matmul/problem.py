"""Holds a matmul's sizes, and its operands seen as plain [batch, rows, columns] stacks."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from shardsim.config.errors import InputError
from shardsim.config.integers import ceil_div
from shardsim.ops.matmul.maps import BATCHED, PLAIN, Maps, split_maps
from shardsim.tensors.dtypes import TILE, Array
from shardsim.tensors.placement import Shard
from shardsim.tensors.tensor import Requests, Tensor

LHS, RHS, OUT = range(3)
_KEYS = ("lhs", "rhs", "init")


@dataclass(frozen=True)
class Problem:
    maps: Maps
    sizes: dict[str, int]  # by loop
    sharded_loop: str  # the one that is dealt out to the chips
    leading_ones: int  # axes of size 1 before the output's own, as in [1, 1, M, N]

    @classmethod
    def of(cls, short_maps: str | None, shapes: list[tuple[int, ...]]) -> Self:
        """Returns the problem whose sizes follow from the shapes of lhs, rhs and any init."""
        maps = split_maps(short_maps) if short_maps else _default_maps(shapes)
        sizes: dict[str, int] = {}
        origin: dict[str, str] = {}
        for key, loops, given in zip(_KEYS, maps, shapes, strict=False):
            shape = _without_leading_ones(given, max(len(loops), 2))
            if len(shape) != len(loops):
                fix = f"give it {len(loops)} axes, or set indexing_maps, such as bmk,kn->bmn"
                raise InputError(f"its shape {list(given)} is not ({', '.join(loops)})", fix, key)
            for loop, size in zip(loops, shape, strict=True):
                if sizes.setdefault(loop, size) != size:
                    wanted = [sizes.get(each, shape[axis]) for axis, each in enumerate(loops)]
                    raise InputError(
                        f"{loop.upper()} is {size} in its shape {list(given)}, but {sizes[loop]} "
                        f"in {origin[loop]}",
                        f"use shape {wanted}, or set indexing_maps if an operand is transposed",
                        key,
                    )
                origin.setdefault(loop, f"{key} {list(given)}")
        for loop in maps[OUT]:
            if loop not in sizes:
                problem = f"neither lhs nor rhs gives the size of {loop.upper()}"
                raise InputError(problem, "add init, with the output's shape", "indexing_maps")
        model = shapes[OUT] if len(shapes) > OUT else shapes[LHS]
        sharded_loop = "b" if sizes.get("b", 1) > 1 else "m"
        return cls(maps, {"b": 1} | sizes, sharded_loop, max(len(model) - len(maps[OUT]), 0))

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (1,) * self.leading_ones + tuple(self.sizes[loop] for loop in self.maps[OUT])

    def shard(self, operand: int) -> Shard | None:
        """Returns how an operand is dealt out to the chips, by an axis counted from the end."""
        loops = self.maps[operand]
        if self.sharded_loop not in loops:
            return None
        return Shard(loops.index(self.sharded_loop) - len(loops))

    def per_chip(self, chips: int) -> Self:
        share = ceil_div(self.sizes[self.sharded_loop], chips)
        return replace(self, sizes=self.sizes | {self.sharded_loop: share})

    def tiles(self, loop: str) -> int:
        return max(ceil_div(self.sizes[loop], TILE), 1)

    def is_plain(self, operand: int) -> bool:
        """Tells whether an operand is neither transposed nor broadcast."""
        return self.maps[operand].endswith(PLAIN[operand])

    def stack(self, operand: int, array: Array) -> Array:
        """Returns a view of an operand's values as [batch, rows, columns]."""
        array = array.reshape([self.sizes[loop] for loop in self.maps[operand]])
        return _spread(array, self.maps[operand], BATCHED[operand], self.sizes)

    def unstack(self, stack: Array) -> Array:
        """Returns a stack of results in the shape that the output is stored in."""
        return (stack if self.is_plain(OUT) else stack.swapaxes(1, 2)).reshape(self.output_shape)

    def tile_stack(self, operand: int, tensor: Tensor) -> Requests:
        """Returns the request for each of an operand's tiles, as [batch, rows, columns]."""
        loops = self.maps[operand]
        counts = {loop: self.tiles(loop) for loop in "mnk"} | {"b": max(self.sizes["b"], 1), "r": 3}
        tiles = tensor.tiles
        if loops == "bk":  # a matrix whose rows are batches, 32 to a tile
            tiles = tiles[np.arange(counts["b"]) // TILE]
        tiles = tiles.reshape([counts[loop] for loop in loops + "r"])
        return _spread(tiles, loops + "r", BATCHED[operand] + "r", counts)


def _spread(array: Array, loops: str, wanted: str, sizes: dict[str, int]) -> Array:
    """Returns the array with its axes ordered as `wanted`, repeated along the loops it lacks."""
    ordered = array.transpose([loops.index(loop) for loop in wanted if loop in loops])
    missing = [axis for axis, loop in enumerate(wanted) if loop not in loops]
    return np.broadcast_to(np.expand_dims(ordered, missing), [sizes[loop] for loop in wanted])


def _default_maps(shapes: list[tuple[int, ...]]) -> Maps:
    has_batch = all(len(_without_leading_ones(shape, 2)) == 3 for shape in shapes[:OUT])
    return BATCHED if has_batch else PLAIN


def _without_leading_ones(shape: tuple[int, ...], rank: int) -> tuple[int, ...]:
    while len(shape) > rank and shape[0] == 1:
        shape = shape[1:]
    return shape
