"""Turns one block of operands into one block of results, as a Tensix core does."""

from collections.abc import Iterator

import numpy as np

from shardsim.ops.matmul.numerics import Numerics
from shardsim.tensors import rounding
from shardsim.tensors.dtypes import (
    MAGNITUDE_BITS,
    Array,
    DTypeName,
    convert,
    is_block_float,
    storage,
)

# The multiplier takes so many fraction bits of each operand in its first pass, and in both passes.
_LHS_HIGH, _LHS_ALL, _RHS_HIGH, _RHS_ALL = 6, 10, 4, 9
_BF16_BITS = 7


class Tensix:
    """Multiplies only the leading bits that the fidelity covers, and rounds after each K step."""

    def __init__(self, numerics: Numerics) -> None:
        self.numerics = numerics

    def lhs_parts(self, lhs: Array) -> list[Array]:
        """Returns the bits of lhs that the fidelity multiplies, as one part or, for hifi3, two."""
        fidelity = self.numerics.fidelity
        high = _leading(lhs, _LHS_ALL if fidelity == "hifi4" else _LHS_HIGH)
        if fidelity != "hifi3":
            return [high]
        return [high, np.where(np.isfinite(high), _leading(lhs, _LHS_ALL) - high, 0)]

    def rhs_parts(self, rhs: Array) -> list[Array]:
        """Returns the bits of rhs that each part of lhs is multiplied by."""
        bits = {"lofi": [_RHS_HIGH], "hifi3": [_RHS_ALL, _RHS_HIGH]}
        return [_leading(rhs, count) for count in bits.get(self.numerics.fidelity, [_RHS_ALL])]

    def block(
        self, lhs: list[Array], rhs: list[Array], init: Array | None, bias: Array | None, k: int
    ) -> Array:
        """Returns one block of the output, summed in steps of `k` values along K."""
        numerics = self.numerics
        dest: DTypeName = "f32" if numerics.fp32_acc else "bf16"
        total = None if init is None else init.astype(np.float32)
        for step, (product, last) in enumerate(_step_products(lhs, rhs, k)):
            if total is None:
                total = _packed(product, dest)
            elif numerics.fp32_acc:
                total += product
            else:  # the packer rounds a product before it adds it to L1
                in_dest = step == 0 or numerics.reloads(last=last)
                total = rounding.add_in_bf16(total, product, rounds_addend=not in_dest)
            if numerics.partial != dest and (not last or bias is not None):
                total = _packed(total, numerics.partial)
        assert total is not None
        if bias is not None:
            total = _packed(total + bias.astype(np.float32), dest)
        if numerics.activation:
            total = numerics.activation.on_tiles(total)
        return _packed(total, numerics.out).astype(storage(numerics.out))


def _leading(values: Array, fraction_bits: int) -> Array:
    """Returns the values as float32, truncated to `fraction_bits` fraction bits."""
    floats = values.astype(np.float32)
    fits = values.dtype == storage("bf16") and fraction_bits >= _BF16_BITS
    return floats if fits else rounding.truncate(floats, fraction_bits)


def _step_products(lhs: list[Array], rhs: list[Array], k: int) -> Iterator[tuple[Array, bool]]:
    """Yields each K step's product, and whether that step is the last."""
    depth = lhs[0].shape[-1]
    for start in range(0, max(depth, 1), k):
        step = slice(start, start + k)
        first, *others = (a[..., step] @ b[..., step, :] for a, b in zip(lhs, rhs, strict=True))
        yield sum(others, first), start + k >= depth


def _packed(values: Array, dtype: DTypeName) -> Array:
    """Returns float32 values, rounded as the packer rounds them to store them as `dtype`."""
    if is_block_float(dtype):
        return rounding.round_in_packer(values, MAGNITUDE_BITS[dtype])
    if dtype == "bf16":
        return rounding.round_to_bf16(values)
    return convert(values, dtype).astype(np.float32, copy=False)
