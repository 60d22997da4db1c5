"""Computes a matmul's result in float64, with no blocks and no rounding on the way."""

import numpy as np

from shardsim.ops.matmul.ieee import cast, whole_product
from shardsim.ops.matmul.numerics import Numerics
from shardsim.ops.matmul.problem import LHS, OUT, RHS, Problem
from shardsim.ops.plan import Port, PortValues
from shardsim.tensors.dtypes import Array, is_integer, storage
from shardsim.tensors.values import chunks

# So many values are widened at once. A short lhs leaves memory, not arithmetic, as the limit.
_WIDENED_LHS_VALUES, _WIDENED_RHS_VALUES = 2**23, 2**20


def exact_product(problem: Problem, numerics: Numerics, values: PortValues) -> Array:
    """Returns the whole output. Integer results are exact and wrap, so they are made that way."""
    is_whole = is_integer(numerics.out)

    def read(port: Port) -> Array:
        array = values[port].dense()
        return cast(array, numerics) if is_whole or array.dtype.kind in "iu" else array

    lhs, rhs = problem.stack(LHS, read("lhs")), problem.stack(RHS, read("rhs"))
    wide = np.int64 if is_whole else np.float64
    total = np.zeros((*lhs.shape[:2], rhs.shape[2]), wide)
    for batch in range(len(total)):
        _multiply(lhs[batch], rhs[batch], total[batch])
    if "init" in values:
        total += problem.stack(OUT, values["init"].dense()).astype(wide)
    if numerics.bias:
        total += read("bias").ravel().astype(wide)
    if numerics.activation:
        total = numerics.activation(total)
    return problem.unstack(total.astype(storage(numerics.out)) if is_whole else total)


def _multiply(lhs: Array, rhs: Array, out: Array) -> None:
    """Multiplies in `out`'s dtype, a block at a time so that neither operand is widened whole."""
    depth, multiply = len(rhs), whole_product if out.dtype == np.int64 else np.matmul
    for rows in chunks(len(lhs), depth, _WIDENED_LHS_VALUES):
        wide = lhs[rows].astype(out.dtype)
        for columns in chunks(rhs.shape[1], depth, max(wide.size, _WIDENED_RHS_VALUES)):
            out[rows, columns] = multiply(wide, rhs[:, columns].astype(out.dtype))
