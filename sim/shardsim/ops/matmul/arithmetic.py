"""How each kind of chip turns one block of operands into one block of results."""

from collections.abc import Iterator

import numpy as np

from shardsim.config.errors import InputError
from shardsim.ops.matmul.numerics import Numerics
from shardsim.tensors import blockfloat
from shardsim.tensors.dtypes import (
    MAGNITUDE_BITS,
    Array,
    DTypeName,
    accumulator,
    convert,
    is_block_float,
    is_integer,
    storage,
)

# The fraction bits of each operand in the Tensix multiplier's first pass, and in both passes.
_LHS_HIGH, _LHS_ALL, _RHS_HIGH, _RHS_ALL = 6, 10, 4, 9


def cast(values: Array, numerics: Numerics) -> Array:
    """linalg's conversion of an input to the output's element type."""
    out = "f32" if is_block_float(numerics.out) else numerics.out
    if numerics.unsigned and values.dtype.kind == "i":
        values = values.view(values.dtype.str.replace("i", "u"))
    elif numerics.unsigned and is_integer(out) and values.dtype.kind != "u":
        return _float_to_unsigned(values, out)
    return convert(values, out)


def _float_to_unsigned(values: Array, out: DTypeName) -> Array:
    """The range is 0 to 2^bits, and the bits are then kept in the output's type."""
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
        return [cast(lhs, self.numerics).astype(self.sums, copy=False)]

    rhs_parts = lhs_parts

    def block(
        self, lhs: list[Array], rhs: list[Array], init: Array | None, bias: Array | None, k: int
    ) -> Array:
        """The K step `k` changes nothing here, as no partial sum is rounded."""
        numerics = self.numerics
        total = _integer_product(lhs[0], rhs[0]) if is_integer(numerics.out) else lhs[0] @ rhs[0]
        for addend in (init, None if bias is None else cast(bias, numerics)):
            if addend is not None:
                total += addend.astype(self.sums)
        if numerics.activation:
            total = numerics.activation.on_tiles(total)
        return convert(total, numerics.out)


def _integer_product(lhs: Array, rhs: Array) -> Array:
    """Wraps in the operands' type. Float64 is far quicker, and exact while sums stay small."""
    floats = lhs.astype(np.float64), rhs.astype(np.float64)
    bound = lhs.shape[-1] * np.prod([np.abs(each).max(initial=0) for each in floats])
    product: Array = (floats[0] @ floats[1]).astype(np.int64) if bound < 2**53 else lhs @ rhs
    return product.astype(lhs.dtype)


class Tensix:
    """Multiplies only the leading bits that the fidelity covers, and rounds after each K step."""

    def __init__(self, numerics: Numerics) -> None:
        self.numerics = numerics

    def lhs_parts(self, lhs: Array) -> list[Array]:
        values, fidelity = lhs.astype(np.float32), self.numerics.fidelity
        high = blockfloat.truncate(values, _LHS_ALL if fidelity == "hifi4" else _LHS_HIGH)
        if fidelity != "hifi3":
            return [high]
        return [high, np.where(np.isfinite(high), blockfloat.truncate(values, _LHS_ALL) - high, 0)]

    def rhs_parts(self, rhs: Array) -> list[Array]:
        bits = {"lofi": [_RHS_HIGH], "hifi3": [_RHS_ALL, _RHS_HIGH]}
        values = rhs.astype(np.float32)
        return [
            blockfloat.truncate(values, n) for n in bits.get(self.numerics.fidelity, [_RHS_ALL])
        ]

    def block(
        self, lhs: list[Array], rhs: list[Array], init: Array | None, bias: Array | None, k: int
    ) -> Array:
        numerics = self.numerics
        dest: DTypeName = "f32" if numerics.fp32_acc else "bf16"
        total = None if init is None else init.astype(np.float32)
        for step, (product, last) in enumerate(_step_products(lhs, rhs, k)):
            if total is None:
                total = _packed(product, dest)
            elif step == 0 or numerics.reloads(last=last):
                total = _packed(product + total, dest)
            else:
                total = _packed(_packed(product, dest) + total, numerics.partial)
            if numerics.partial != dest and (not last or bias is not None):
                total = _packed(total, numerics.partial)
        assert total is not None
        if bias is not None:
            total = _packed(total + bias.astype(np.float32), dest)
        if numerics.activation:
            total = numerics.activation.on_tiles(total)
        return _packed(total, numerics.out).astype(storage(numerics.out))


def _step_products(lhs: list[Array], rhs: list[Array], k: int) -> Iterator[tuple[Array, bool]]:
    """Each K step's product, and whether it is the last."""
    depth = lhs[0].shape[-1]
    for start in range(0, max(depth, 1), k):
        step = slice(start, start + k)
        first, *others = (a[..., step] @ b[..., step, :] for a, b in zip(lhs, rhs, strict=True))
        yield sum(others, first), start + k >= depth


def _packed(values: Array, dtype: DTypeName) -> Array:
    """Float32 values, rounded as the packer stores them."""
    if is_block_float(dtype):
        return blockfloat.round_in_packer(values, MAGNITUDE_BITS[dtype])
    if dtype == "bf16":
        return blockfloat.round_ties_away(values, fraction_bits=7)
    return convert(values, dtype).astype(np.float32, copy=False)
