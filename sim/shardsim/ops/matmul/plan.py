"""A planned matmul: its values block by block, and its float64 reference."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from shardsim.config.errors import under
from shardsim.ops.base import Expected, Facts, Plan, Tensors
from shardsim.ops.matmul.arithmetic import Ieee, Tensix, cast
from shardsim.ops.matmul.problem import LHS, OUT, RHS
from shardsim.ops.matmul.work import Request, Work
from shardsim.tensors.dtypes import TILE, Array, is_integer, storage
from shardsim.tensors.values import Stored, TensorType, Values, chunks, zeros

if TYPE_CHECKING:
    from shardsim.hardware.launch import Launch

_REFERENCE_CHUNK_VALUES = 2**24
_HOST_BYTES_PER_VALUE = 12


@dataclass(frozen=True)
class MatmulPlan(Plan):
    name: str
    request: Request
    work: Work
    notes: tuple[str, ...]

    @property
    def facts(self) -> Facts:
        numerics, sizes = self.request.numerics, self.request.whole.sizes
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
            host_bytes=_HOST_BYTES_PER_VALUE * values,
        )

    def kernels(self, launch: "Launch") -> None:
        from shardsim.ops.matmul.kernels import start_kernels

        start_kernels(self.work, launch)

    def compute(self, tensors: Tensors) -> dict[str, Values]:
        request, problem, numerics = self.request, self.request.whole, self.work.numerics
        unit = (Tensix if numerics.hardware.arithmetic == "tensix" else Ieee)(numerics)
        with under("lhs"):
            lhs = [
                problem.stack(LHS, part) for part in unit.lhs_parts(tensors[request.lhs].dense())
            ]
        with under("rhs"):
            rhs = [
                problem.stack(RHS, part) for part in unit.rhs_parts(tensors[request.rhs].dense())
            ]
        init = problem.stack(OUT, tensors[request.init].dense()) if request.init else None
        bias = tensors[request.bias].dense().ravel() if request.bias else None
        out = zeros(TensorType(tuple(problem.sizes[loop] for loop in "bmn"), numerics.out))
        for batches, rows, columns in self._pieces():
            out[batches, rows, columns] = unit.block(
                [part[batches, rows] for part in lhs],
                [part[batches, :, columns] for part in rhs],
                None if init is None else init[batches, rows, columns],
                None if bias is None else bias[columns],
                self.work.blocking.k_step * TILE,
            )
        return {self.name: Stored(problem.unstack(out), numerics.out)}

    def _pieces(self) -> Iterator[tuple[slice, slice, slice]]:
        """The batches, rows and columns of the whole output that each core computes."""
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
                        yield batches, slice(first["m"] + start, first["m"] + stop), columns

    def reference(self, tensors: Tensors) -> Iterator[Expected]:
        """Integer results are exact and wrap, so they are checked that way."""
        request, problem, numerics = self.request, self.request.whole, self.request.numerics
        exact = is_integer(numerics.out)

        def read(name: str) -> Array:
            values = tensors[name].dense()
            return cast(values, numerics) if exact or values.dtype.kind in "iu" else values

        lhs, rhs = problem.stack(LHS, read(request.lhs)), problem.stack(RHS, read(request.rhs))
        wide = np.int64 if exact else np.float64
        total = np.zeros((*lhs.shape[:2], rhs.shape[2]), wide)
        for batch in range(len(total)):
            total[batch] = _product(lhs[batch], rhs[batch], exact)
        if request.init:
            total += problem.stack(OUT, tensors[request.init].dense()).astype(wide)
        if request.bias:
            total += read(request.bias).ravel().astype(wide)
        if numerics.activation:
            total = numerics.activation(total)
        result = problem.unstack(total.astype(storage(numerics.out)) if exact else total)
        out = self.work.out.type
        matrix = result.reshape(out.rows, out.columns)
        for rows in chunks(out.rows, out.columns):
            yield Expected(self.name, np.arange(rows.start, rows.stop), matrix[rows])


TENSIX_KEYS = ("fidelity", "fp32_acc", "packer_l1_acc")


def _product(lhs: Array, rhs: Array, exact: bool) -> Array:
    """In float64, over slices of K so that neither operand is widened whole."""
    total = np.zeros((len(lhs), rhs.shape[1]), np.int64 if exact else np.float64)
    for k in chunks(len(rhs), max(total.shape), _REFERENCE_CHUNK_VALUES):
        a, b = lhs[:, k].astype(np.float64), rhs[k].astype(np.float64)
        if exact and np.abs(a).max(initial=0) * np.abs(b).max(initial=0) * len(b) >= 2**53:
            total += np.einsum("mk,kn->mn", lhs[:, k].astype(np.int64), rhs[k].astype(np.int64))
        else:
            total += (a @ b).astype(total.dtype, copy=False)
    return total
