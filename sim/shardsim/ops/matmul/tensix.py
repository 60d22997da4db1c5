"""Turns one block of operands into one block of results, as a Tensix core does.

The order of steps is that of TT-NN's `bmm_large_block_zm_fused_bias_activation.cpp`.
"""

import numpy as np

from shardsim.ops.matmul.matrix_unit import (
    LHS_BITS,
    LHS_HIGH_BITS,
    RHS_BITS,
    RHS_HIGH_BITS,
    Bf16Unit,
    F32Unit,
    round_in_dest,
)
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

# The fraction bits of bf16, and of the 19-bit source registers that feed the matrix unit.
_BF16_BITS, _SOURCE_BITS = 7, 10


class Tensix:
    """Multiplies only the leading bits that the fidelity covers, and rounds where a core does."""

    def __init__(self, numerics: Numerics) -> None:
        self.numerics = numerics
        self._dest: DTypeName = "f32" if numerics.fp32_acc else "bf16"
        self._has_final_pass = numerics.has_final_pass

    def lhs_parts(self, lhs: Array) -> list[Array]:
        """Returns lhs as the parts that `block` multiplies.

        An f32 dest lets the passes merge into one product, or two for hifi3. For a bf16 dest, the
        matrix unit takes whole values and splits them itself.
        """
        if not self.numerics.fp32_acc:
            return [lhs.astype(np.float32, order="C")]
        fidelity = self.numerics.fidelity
        high = _leading(lhs, LHS_BITS if fidelity == "hifi4" else LHS_HIGH_BITS)
        if fidelity != "hifi3":
            return [high]
        return [high, _finite(_leading(lhs, LHS_BITS)) - _finite(high)]

    def rhs_parts(self, rhs: Array) -> list[Array]:
        """Returns the part of rhs that each part of lhs is multiplied by."""
        if not self.numerics.fp32_acc:
            return [rhs.astype(np.float32, order="C")]
        fidelity = self.numerics.fidelity
        first = _leading(rhs, RHS_HIGH_BITS if fidelity == "lofi" else RHS_BITS)
        return [first, _finite(_leading(rhs, RHS_HIGH_BITS))] if fidelity == "hifi3" else [first]

    def block(
        self, lhs: list[Array], rhs: list[Array], init: Array | None, bias: Array | None, k: int
    ) -> Array:
        """Returns one block of the output, summed in steps of `k` values along K.

        The operands and any `init` have the same leading batch axes.
        """
        numerics = self.numerics
        *batches, height, depth = lhs[0].shape
        total: Array = np.empty((*batches, height, rhs[0].shape[-1]), np.float32)
        for batch in np.ndindex(*batches):
            unit = self._unit([part[batch] for part in lhs], [part[batch] for part in rhs])
            total[batch] = self._sum(unit, None if init is None else init[batch], depth, k)
        if bias is not None:
            total = total + self._loaded(bias)
            total = total if numerics.fp32_acc else round_in_dest(total)
        if numerics.activation:
            total = numerics.activation.on_tiles(total)
        return _packed(total, numerics.out).astype(storage(numerics.out))

    def _unit(self, lhs: list[Array], rhs: list[Array]) -> Bf16Unit | F32Unit:
        if self.numerics.fp32_acc:
            return F32Unit(lhs, rhs)
        return Bf16Unit(lhs[0], rhs[0], int(self.numerics.passes))

    def _sum(self, unit: Bf16Unit | F32Unit, init: Array | None, depth: int, k: int) -> Array:
        """Returns the whole sum along K, as it stands in dest before any bias or activation."""
        stored = init  # what L1 holds
        for start in range(0, max(depth, 1), k):
            stop = min(start + k, depth)
            last = stop == depth
            loads = start == 0 or self.numerics.reloads(last=last)
            before = self._loaded(stored) if loads and stored is not None else None
            dest = unit.multiply(start, stop, before)
            if last and not self._has_final_pass:
                return dest
            stored = self._stored(dest, onto=None if loads else stored)
        assert stored is not None
        return self._loaded(stored)

    def _stored(self, dest: Array, onto: Array | None) -> Array:
        """Returns what L1 holds once the packer has written dest there, or added it `onto` sums."""
        partial = self.numerics.partial
        if onto is None:
            return dest if partial == self._dest else _packed(dest, partial)
        if partial == "bf16":
            return rounding.add_in_bf16(onto, dest)
        onto += dest
        return onto

    def _loaded(self, stored: Array) -> Array:
        """Returns a copy of values from L1, as they reach dest through a source register."""
        return _leading(stored, _SOURCE_BITS if self.numerics.fp32_acc else _BF16_BITS)


def _leading(values: Array, fraction_bits: int) -> Array:
    """Returns a copy of the values as float32, truncated to `fraction_bits` fraction bits."""
    floats = values.astype(np.float32, copy=False)
    fits = values.dtype == storage("bf16") and fraction_bits >= _BF16_BITS
    return floats if fits else rounding.truncate(floats, fraction_bits)


def _finite(values: Array) -> Array:
    """Returns the values with zero for infinity and NaN, which only the first product sees."""
    return np.where(np.isfinite(values), values, 0)


def _packed(values: Array, dtype: DTypeName) -> Array:
    """Returns float32 values, rounded as the packer rounds them to store them as `dtype`."""
    if is_block_float(dtype):
        return rounding.round_in_packer(values, MAGNITUDE_BITS[dtype])
    if dtype == "bf16":
        return rounding.round_to_bf16(values)
    return convert(values, dtype).astype(np.float32, copy=False)
