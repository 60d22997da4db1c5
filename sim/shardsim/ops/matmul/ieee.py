"""Turns one block of operands into one block of results, as a chip with IEEE arithmetic does."""

import numpy as np

from shardsim.config.errors import InputError
from shardsim.ops.matmul.numerics import Numerics
from shardsim.tensors.dtypes import (
    Array,
    DTypeName,
    accumulator,
    convert,
    is_block_float,
    is_integer,
    storage,
)


def cast(values: Array, numerics: Numerics) -> Array:
    """Converts an input to the output's element type, as linalg does."""
    out = "f32" if is_block_float(numerics.out) else numerics.out
    if numerics.unsigned and values.dtype.kind == "i":
        values = values.view(values.dtype.str.replace("i", "u"))
    elif numerics.unsigned and is_integer(out) and values.dtype.kind != "u":
        return _float_to_unsigned(values, out)
    return convert(values, out)


def _float_to_unsigned(values: Array, out: DTypeName) -> Array:
    """Converts floats from 0 up to 2^bits to unsigned integers, and keeps their bits in `out`."""
    whole, bits = np.trunc(values.astype(np.float64)), 8 * storage(out).itemsize
    if not ((whole >= 0) & (whole < 2.0**bits)).all():
        problem = f"cast_unsigned has no {out} value for some of its floats"
        raise InputError(problem, f"keep them from 0 to {2**bits - 1}, or use cast_signed")
    return whole.astype(np.uint64).astype(storage(out))


class Ieee:
    """Casts the inputs, accumulates floats in at least f32, rounds once, and wraps integers."""

    def __init__(self, numerics: Numerics) -> None:
        self.numerics = numerics
        self.sums = accumulator(numerics.out)

    def lhs_parts(self, lhs: Array) -> list[Array]:
        """Returns the operand as its only part, cast and then widened to the type of the sums."""
        return [cast(lhs, self.numerics).astype(self.sums, copy=False)]

    rhs_parts = lhs_parts

    def block(
        self, lhs: list[Array], rhs: list[Array], init: Array | None, bias: Array | None, k: int
    ) -> Array:
        """Returns one block of the output. No partial sum is rounded, so the K step is unused."""
        numerics = self.numerics
        multiply = whole_product if is_integer(numerics.out) else np.matmul
        total: Array = multiply(lhs[0], rhs[0]).astype(self.sums, copy=False)
        if init is not None:
            total += init.astype(self.sums)
        if bias is not None:
            total += cast(bias, numerics).astype(self.sums)
        if numerics.activation:
            total = numerics.activation.on_tiles(total)
        return convert(total, numerics.out)


def whole_product(lhs: Array, rhs: Array) -> Array:
    """Returns the matrix product of integers in int64, which wraps on overflow.

    It multiplies in float64 where the sums are small enough to be exact, since that is far quicker.
    """
    floats = lhs.astype(np.float64), rhs.astype(np.float64)
    if lhs.shape[-1] * np.prod([np.abs(each).max(initial=0) for each in floats]) < 2**53:
        return np.asarray(floats[0] @ floats[1], np.int64)
    left, right = lhs.astype(np.int64), rhs.astype(np.int64)
    rows = (left[..., [row], :] for row in range(lhs.shape[-2]))  # so that Ctrl-C gets a turn
    return np.concatenate([np.einsum("...mk,...kn->...mn", row, right) for row in rows], -2)
