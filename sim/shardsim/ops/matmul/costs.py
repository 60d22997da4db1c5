"""Counts the cycles that a matmul's compute kernel takes on each core."""

from collections import Counter
from dataclasses import dataclass
from itertools import product
from typing import Self

from shardsim.config.integers import ceil_div
from shardsim.hardware.dense import Stages
from shardsim.ops.matmul.problem import LHS, OUT, RHS
from shardsim.ops.matmul.split import ChainSplit, WorkSplit
from shardsim.tensors.dtypes import TILE


@dataclass(frozen=True)
class Costs:
    """Holds the cycles of each part of the compute kernel's loop over one block."""

    first_step: float
    middle_step: float
    last_step: float  # before the first result
    results: list[float]  # for each part of the block that is handed to the writer

    @classmethod
    def of(cls, split: WorkSplit) -> Self:
        numerics, blocking, problem = split.numerics, split.blocking, split.problem
        shapes = _parts(blocking.block, blocking.subblock)
        counts = Counter(shapes)

        def step(*, first: bool, last: bool) -> dict[tuple[int, int], Stages]:
            k = blocking.k_step
            return {(m, n): numerics.step((m, k, n), first=first, last=last) for m, n in counts}

        def total(stages: dict[tuple[int, int], Stages]) -> float:
            # The next step cannot start until the packer is done, if it adds in L1 or if the only
            # subblock has to be loaded back.
            drains = numerics.packer_l1_acc or len(shapes) == 1
            cycles = sum(count * stages[shape].cycles for shape, count in counts.items())
            return cycles + (stages[shapes[-1]].drain_cycles if drains else 0)

        # The unpacker transposes rhs on the way in. Anything else takes a pass of its own.
        each_step = numerics.hardware.dense_cores.step_cycles
        if not problem.is_plain(LHS):
            each_step += numerics.rearrange(
                blocking.block[0] * blocking.k_step, numerics.lhs
            ).cycles
        if "n" not in problem.maps[RHS]:
            each_step += numerics.rearrange(
                blocking.block[1] * blocking.k_step, numerics.rhs
            ).cycles

        last_step, results = each_step, step(first=split.steps == 1, last=True)
        if numerics.has_final_pass:
            last_step += total(results)
            results = {(m, n): numerics.final_pass(m * n) for m, n in counts}
        if not problem.is_plain(OUT):
            turns = {(m, n): numerics.rearrange(m * n, numerics.out) for m, n in counts}
            results = {shape: results[shape] + turns[shape] for shape in counts}
        result_cycles = {shape: stages.cycles for shape, stages in results.items()}
        return cls(
            each_step + total(step(first=True, last=False)),
            each_step + total(step(first=False, last=False)),
            last_step + results[shapes[0]].drain_cycles,
            [result_cycles[shape] for shape in shapes],
        )

    @classmethod
    def of_chain(cls, split: ChainSplit, shape: tuple[int, int]) -> Self:
        """Returns the costs of a block of `minimal`, which is cut short at the end of a share.

        Its subblocks are always whole. Its final pass goes tile by tile over a full-sized block.
        """
        numerics, blocking = split.numerics, split.blocking
        height, width = map(min, shape, blocking.subblock)
        count = ceil_div(shape[0], height) * ceil_div(shape[1], width)

        def step(*, first: bool) -> float:
            stages = numerics.step((height, blocking.k_step, width), first=first, last=False)
            return numerics.hardware.dense_cores.step_cycles + count * stages.cycles

        rows, columns = blocking.block
        row_cycles = columns * numerics.final_pass_of_one_tile().cycles
        return cls(step(first=True), step(first=False), step(first=False), [row_cycles] * rows)

    def block_cycles(self, steps: int) -> float:
        earlier = self.first_step + (steps - 2) * self.middle_step if steps > 1 else 0
        return earlier + self.last_step + sum(self.results)


def compute_cycles(split: WorkSplit) -> float:
    """Returns what the busiest core's compute kernel takes if it never waits."""
    if not isinstance(split, ChainSplit):
        return split.block_count * Costs.of(split).block_cycles(split.steps)
    shapes = Counter(_parts(split.blocking.per_core, split.blocking.block))
    costs = ((Costs.of_chain(split, shape), count) for shape, count in shapes.items())
    return sum(
        count * (each.first_step + (split.steps - 1) * each.middle_step + sum(each.results))
        for each, count in costs
    )


def product_cycles(split: WorkSplit) -> float:
    """Returns what the busiest core's multiplications take at the matrix unit's peak rate."""
    macs = split.tiles_per_core * split.problem.tiles("k") * TILE**3
    return macs * split.numerics.passes / split.numerics.hardware.dense_cores.macs_per_cycle


def _parts(whole: tuple[int, int], part: tuple[int, int]) -> list[tuple[int, int]]:
    """Returns the shape of each part of a rectangle. The last in a line may be short."""
    heights, widths = (
        [min(side, length - start) for start in range(0, length, side)]
        for length, side in zip(whole, part, strict=True)
    )
    return list(product(heights, widths))
