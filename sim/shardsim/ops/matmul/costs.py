"""Counts the cycles that a matmul's compute kernel takes on each core."""

from dataclasses import dataclass
from typing import Self

from shardsim.hardware.dense import Stages
from shardsim.ops.matmul.problem import LHS, OUT, RHS
from shardsim.ops.matmul.split import WorkSplit


@dataclass(frozen=True)
class Costs:
    """Holds the cycles of each part of the compute kernel's loop."""

    first_step: float
    middle_step: float
    last_step: float  # before the first result
    results: list[float]  # for each subblock of results

    @classmethod
    def of(cls, split: WorkSplit) -> Self:
        numerics, blocking, problem = split.numerics, split.blocking, split.problem
        shapes = [(len(rows), blocking.k_step, len(cols)) for rows, cols in blocking.subblocks()]

        def step(*, first: bool, last: bool) -> list[Stages]:
            return [numerics.step(shape, first=first, last=last) for shape in shapes]

        def total(stages: list[Stages]) -> float:
            # The next step cannot start until the packer is done, if it adds in L1 or if the only
            # subblock has to be loaded back.
            drains = numerics.packer_l1_acc or len(stages) == 1
            return sum(each.cycles for each in stages) + (stages[-1].drain_cycles if drains else 0)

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
        if numerics.bias:
            last_step += total(results)
            results = [numerics.bias_pass(m * n) for m, _, n in shapes]
        if not problem.is_plain(OUT):
            turns = [numerics.rearrange(m * n, numerics.out) for m, _, n in shapes]
            results = [stages + turn for stages, turn in zip(results, turns, strict=True)]
        return cls(
            each_step + total(step(first=True, last=False)),
            each_step + total(step(first=False, last=False)),
            last_step + results[0].drain_cycles,
            [stages.cycles for stages in results],
        )


def compute_cycles(split: WorkSplit) -> float:
    """Returns what each core's compute kernel takes if it never waits."""
    costs, block_cycles = Costs.of(split), 0.0
    if split.steps > 1:
        block_cycles = costs.first_step + (split.steps - 2) * costs.middle_step
    return split.block_count * (block_cycles + costs.last_step + sum(costs.results))
