"""Holds the plan of a matmul, and computes its values block by block."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, product
from typing import TYPE_CHECKING, Any, NamedTuple

from shardsim.config.errors import under
from shardsim.hardware.arithmetic import arithmetic_of
from shardsim.ops.matmul.chain_kernels import start_chains
from shardsim.ops.matmul.estimate import estimated_cycles, least_cycles
from shardsim.ops.matmul.ieee import Ieee
from shardsim.ops.matmul.kernels import BLOCKWISE, Dataflow, start_kernels
from shardsim.ops.matmul.problem import LHS, OUT, RHS, Problem
from shardsim.ops.matmul.split import ChainSplit, WorkSplit
from shardsim.ops.plan import (
    HOST_BYTES_PER_VALUE,
    OUTPUT,
    Plan,
    Port,
    PortValues,
    Summary,
    Tensors,
    digest,
)
from shardsim.runtime.launch import Launch
from shardsim.tensors.dtypes import TILE
from shardsim.tensors.values import Stored, TensorType, Values, zeros

if TYPE_CHECKING:
    from shardsim.ops.matmul.tensix import Tensix


class _Piece(NamedTuple):
    """Locates the part of the whole output that one core computes."""

    batches: slice
    rows: slice
    columns: slice


@dataclass(frozen=True, eq=False)
class MatmulPlan(Plan):
    whole: Problem  # of all chips together
    split: WorkSplit
    program: dict[str, Any]  # its keys, as they were settled
    dataflow: Dataflow = BLOCKWISE

    @property
    def has_equal_chips(self) -> bool:
        """Tells whether all chips do the same work. They do, since a short share is padded."""
        return True

    @property
    def work_key(self) -> str:
        split = self.split
        return digest([self.tensors, split.blocking, split.shares, split.feeds, self.rounding])

    @property
    def least_cycles(self) -> float:
        return least_cycles(self.split, self.tensors)

    @cached_property
    def estimated_cycles(self) -> float:
        reads_ahead = self.dataflow.reads_ahead
        return estimated_cycles(self.floor, self.split, self.tensors, reads_ahead=reads_ahead)

    @property
    def rounding(self) -> str:
        formats = vars(self.split.numerics) | {"hardware": None}
        return str((formats, self.split.blocking.k_step))

    def summarize(self) -> Summary:
        split = self.split
        values = sum(self.tensors[port].type.size for port in ("lhs", "rhs", OUTPUT))
        return Summary(
            split.cores,
            flops=2 * math.prod(self.whole.sizes.values()),
            l1_buffer_bytes=split.buffer_bytes,
            buffer_cores=tuple(share.core for share in split.shares),
            passes=split.numerics.passes,
            requests=split.requests * self.hardware.chips,
            host_bytes=HOST_BYTES_PER_VALUE * values,
        )

    def kernels(self, launch: Launch, tensors: Tensors) -> None:
        if isinstance(self.split, ChainSplit):
            start_chains(self.split, tensors, launch)
        else:
            start_kernels(self.split, self.dataflow, tensors, launch)

    def compute(self, values: PortValues) -> dict[Port, Values]:
        problem, numerics, unit = self.whole, self.split.numerics, self._unit()
        with under("lhs"):
            parts = unit.lhs_parts(values["lhs"].dense())
        lhs = [problem.stack(LHS, part) for part in parts]
        rhs = problem.stack(RHS, values["rhs"].dense())
        init = problem.stack(OUT, values["init"].dense()) if "init" in values else None
        bias = values["bias"].dense().ravel() if numerics.bias else None
        out = zeros(TensorType(tuple(problem.sizes[loop] for loop in "bmn"), numerics.out))
        # The weights are widened a strip at a time, for all the cores that use that strip.
        pieces = sorted(
            self._pieces(), key=lambda piece: (piece.batches.start, piece.columns.start)
        )
        for (batches, columns), group in groupby(pieces, lambda p: (p.batches, p.columns)):
            with under("rhs"):
                strip = unit.rhs_parts(rhs[batches, :, columns])
            for _, rows, _ in group:
                out[batches, rows, columns] = unit.block(
                    [part[batches, rows] for part in lhs],
                    strip,
                    None if init is None else init[batches, rows, columns],
                    None if bias is None else bias[columns],
                    self.split.blocking.k_step * TILE,
                )
        return {OUTPUT: Stored(problem.unstack(out), numerics.out)}

    def _unit(self) -> "Ieee | Tensix":
        if not arithmetic_of(self.hardware).has_fidelity:
            return Ieee(self.split.numerics)
        from shardsim.ops.matmul.tensix import Tensix  # it imports Numba

        return Tensix(self.split.numerics)

    def _pieces(self) -> Iterator[_Piece]:
        whole, local = self.whole.sizes, self.split.problem.sizes
        loop, regions = self.whole.sharded_loop, list(self.split.regions())
        for chip, (batch, rows, columns) in product(range(self.hardware.chips), regions):
            first = {"b": 0, "m": 0, loop: chip * local[loop]}
            top, bottom = (first["m"] + min(row * TILE, local["m"]) for row in _ends(rows))
            if first["b"] + batch < whole["b"] and top < bottom:
                batches = slice(first["b"] + batch, first["b"] + batch + 1)
                left, right = (column * TILE for column in _ends(columns))
                yield _Piece(batches, slice(top, bottom), slice(left, right))


def _ends(span: range) -> tuple[int, int]:
    return span.start, span.stop
