"""A planned matmul: its values block by block, and its float64 reference."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from shardsim.config.errors import under
from shardsim.ops.base import HOST_BYTES_PER_VALUE, Expected, Facts, Plan, Tensors
from shardsim.ops.matmul.ieee import Ieee, cast, whole_product
from shardsim.ops.matmul.problem import LHS, OUT, RHS
from shardsim.ops.matmul.work import Brief, Work
from shardsim.tensors.dtypes import TILE, Array, is_integer, storage
from shardsim.tensors.values import Stored, TensorType, Values, chunks, zeros

if TYPE_CHECKING:
    from shardsim.hardware.launch import Launch
    from shardsim.ops.matmul.tensix import Tensix

TENSIX_KEYS = ("fidelity", "fp32_acc", "packer_l1_acc")

# How much the reference widens at once. A short lhs leaves memory, not arithmetic, as the limit.
_WIDENED_LHS_VALUES, _WIDENED_RHS_VALUES = 2**23, 2**20


class _Piece(NamedTuple):
    """What one core computes of the whole output."""

    batches: slice
    rows: slice
    columns: slice


@dataclass(frozen=True)
class MatmulPlan(Plan):
    name: str
    brief: Brief
    work: Work
    notes: tuple[str, ...]

    @property
    def facts(self) -> Facts:
        numerics, sizes = self.brief.numerics, self.brief.whole.sizes
        program = dict(self.work.program)
        if activation := numerics.activation:
            params = list(activation.named.values())
            program["fused_activation"] = {"kind": activation.kind, "params": params}
        chosen: dict[str, object] = {"program": program}
        if numerics.hardware.arithmetic == "tensix":
            chosen |= {key: getattr(numerics, key) for key in TENSIX_KEYS}
        flops = 2 * sizes["b"] * sizes["m"] * sizes["n"] * sizes["k"]
        work = self.work
        workers = tuple(share.core for share in work.shares)
        values = work.lhs.type.size + work.rhs.type.size + work.out.type.size
        return Facts(
            work.cores,
            chosen,
            flops,
            work.buffer_bytes,
            workers,
            numerics.passes,
            notes=self.notes,
            requests=work.requests * numerics.hardware.chips,
            host_bytes=HOST_BYTES_PER_VALUE * values,
        )

    def kernels(self, launch: "Launch") -> None:
        from shardsim.ops.matmul.kernels import start_kernels

        start_kernels(self.work, launch)

    def compute(self, tensors: Tensors) -> dict[str, Values]:
        brief, problem, numerics = self.brief, self.brief.whole, self.work.numerics
        unit = self._unit()
        with under("lhs"):
            parts = unit.lhs_parts(tensors[brief.lhs].dense())
        lhs = [problem.stack(LHS, part) for part in parts]
        rhs = problem.stack(RHS, tensors[brief.rhs].dense())
        init = problem.stack(OUT, tensors[brief.init].dense()) if brief.init else None
        bias = tensors[brief.bias].dense().ravel() if brief.bias else None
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
                    self.work.blocking.k_step * TILE,
                )
        return {self.name: Stored(problem.unstack(out), numerics.out)}

    def _unit(self) -> "Ieee | Tensix":
        if self.work.numerics.hardware.arithmetic == "ieee":
            return Ieee(self.work.numerics)
        from shardsim.ops.matmul.tensix import Tensix  # it imports Numba

        return Tensix(self.work.numerics)

    def _pieces(self) -> Iterator[_Piece]:
        work, local = self.work, self.work.problem
        (height, width), batch_tiles = work.blocking.per_core, local.tiles("m")
        for chip in range(work.numerics.hardware.chips):
            first = {"b": 0, "m": 0, local.split_loop: chip * local.sizes[local.split_loop]}
            for share in work.shares:
                columns = slice(share.column * TILE, (share.column + width) * TILE)
                for batch in range(local.sizes["b"]):
                    top = share.row - (batch * batch_tiles if work.fuse_batch else 0)
                    start, stop = max(top * TILE, 0), min((top + height) * TILE, local.sizes["m"])
                    if start < stop:
                        batches = slice(first["b"] + batch, first["b"] + batch + 1)
                        yield _Piece(batches, slice(first["m"] + start, first["m"] + stop), columns)

    def reference(self, tensors: Tensors) -> Iterator[Expected]:
        """Integer results are exact and wrap, so they are checked that way."""
        brief, problem, numerics = self.brief, self.brief.whole, self.brief.numerics
        exact = is_integer(numerics.out)

        def read(name: str) -> Array:
            values = tensors[name].dense()
            return cast(values, numerics) if exact or values.dtype.kind in "iu" else values

        lhs, rhs = problem.stack(LHS, read(brief.lhs)), problem.stack(RHS, read(brief.rhs))
        wide = np.int64 if exact else np.float64
        total = np.zeros((*lhs.shape[:2], rhs.shape[2]), wide)
        for batch in range(len(total)):
            _multiply(lhs[batch], rhs[batch], total[batch])
        if brief.init:
            total += problem.stack(OUT, tensors[brief.init].dense()).astype(wide)
        if brief.bias:
            total += read(brief.bias).ravel().astype(wide)
        if numerics.activation:
            total = numerics.activation(total)
        result = problem.unstack(total.astype(storage(numerics.out)) if exact else total)
        out = self.work.out.type
        matrix = result.reshape(out.rows, out.columns)
        for rows in chunks(out.rows, out.columns):
            yield Expected(self.name, np.arange(rows.start, rows.stop), matrix[rows])


def _multiply(lhs: Array, rhs: Array, out: Array) -> None:
    """In `out`'s dtype, a block at a time so that neither operand is widened whole."""
    depth, multiply = len(rhs), whole_product if out.dtype == np.int64 else np.matmul
    for rows in chunks(len(lhs), depth, _WIDENED_LHS_VALUES):
        wide = lhs[rows].astype(out.dtype)
        for columns in chunks(rhs.shape[1], depth, max(wide.size, _WIDENED_RHS_VALUES)):
            out[rows, columns] = multiply(wide, rhs[:, columns].astype(out.dtype))
