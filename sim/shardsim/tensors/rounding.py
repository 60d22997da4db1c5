"""Tenstorrent's roundings of float32, in compiled loops. Import it only to compute values.

In a block float, 16 neighbours in a row share the largest one's exponent. The host and the chip's
packer round them differently.
Sources: tt-metal `blockfloat_common.cpp`; tt-isa-documentation `Packers/FormatConversion.md`;
ttsim `tensix.cpp`.
"""

import numba
import numpy as np
from numpy import uint32 as u32
from numpy.typing import NDArray

from shardsim.compiling import entry_point, step
from shardsim.config.integers import round_up
from shardsim.tensors.blocks import BLOCK_VALUES

Floats = NDArray[np.float32]
Bits = NDArray[np.uint32]

_BF16_FRACTION_BITS, _BFP8_FRACTION_BITS = 7, 6


def round_on_host(values: Floats, magnitude_bits: int) -> Floats:
    """Rounds to a block float as the host does.

    It aligns each value by dropping bits, then rounds what is left to nearest even.
    """
    return _as_blocks(values, magnitude_bits, in_packer=False)


def round_in_packer(values: Floats, magnitude_bits: int) -> Floats:
    """Rounds to a block float as the packer does.

    It rounds twice to bfp8, with ties away from zero, and truncates the result for bfp4.
    """
    return _as_blocks(_ties_away(values, _BFP8_FRACTION_BITS), magnitude_bits, in_packer=True)


def round_to_bf16(values: Floats) -> Floats:
    """Rounds to bf16 as the packer does, with ties away from zero."""
    return _ties_away(values, _BF16_FRACTION_BITS)


def add_in_bf16(total: Floats, addend: Floats) -> Floats:
    """Adds bf16 values as the packer does in L1, with ties to even. It may overwrite `total`."""
    total = np.require(total, np.float32, ["C", "W"])
    _add_in_bf16(total.ravel(), np.ravel(addend))
    return total


def truncate(values: Floats, fraction_bits: int) -> Floats:
    """Returns the values with all but their first `fraction_bits` fraction bits cleared."""
    kept = ~u32((1 << (23 - fraction_bits)) - 1)
    return (values.view(u32) & kept).view(np.float32)


def _ties_away(values: Floats, fraction_bits: int) -> Floats:
    """Rounds to `fraction_bits` fraction bits, with ties away from zero."""
    half = u32(1 << (22 - fraction_bits))
    if np.isnan(values.max(initial=0)):  # a NaN's payload could carry over into the sign
        values = np.where(np.isnan(values), np.copysign(np.float32("nan"), values), values)
    return truncate((values.view(u32) + half).view(np.float32), fraction_bits)


def _as_blocks(values: Floats, magnitude_bits: int, *, in_packer: bool) -> Floats:
    """Rounds each row in blocks that share an exponent, padding its last block with zeros."""
    rows = np.atleast_1d(values)
    width = rows.shape[-1]
    blocks = np.empty((*rows.shape[:-1], round_up(width, BLOCK_VALUES)), np.float32)
    blocks[..., :width], blocks[..., width:] = rows, 0
    _round_blocks(blocks.view(u32).ravel(), magnitude_bits, in_packer)
    return blocks[..., :width].reshape(values.shape)


# The casts to u32 below keep Numba from widening, so that eight values go in one instruction.


@entry_point("Tensix rounding", numba.float32[::1], numba.float32[::1])
def _add_in_bf16(total: Floats, addend: Floats) -> None:
    for at in range(len(total)):
        value = np.float32(total[at] + addend[at])
        bits = value.view(u32)
        half = u32(0) if np.isnan(value) else u32(0x7FFF + (u32(bits >> 16) & 1))
        total[at] = u32(u32(bits + half) & 0xFFFF0000).view(np.float32)


@step
def _exponent(bits: u32) -> u32:
    return u32(u32(bits >> 23) & 0xFF)


@step
def _rounded(bits: u32, shared: u32, magnitude_bits: u32, in_packer: bool) -> u32:
    """Returns the rounded bits of one value in a block whose exponent is `shared`."""
    significand = u32(bits & 0x7FFFFF | 0x800000) if _exponent(bits) else u32(0)
    aligned = u32(significand >> min(u32(shared - _exponent(bits)), u32(31)))
    dropped = u32(17) if in_packer else u32(24 - magnitude_bits)
    tie_goes_up = u32(1) if in_packer else u32(u32(aligned >> dropped) & 1)
    magnitude = u32(u32(aligned + u32((1 << (dropped - 1)) - 1) + tie_goes_up) >> dropped)
    magnitude = min(magnitude, u32(0xFFFFFF >> dropped))
    magnitude = u32(magnitude >> u32(24 - magnitude_bits - dropped))
    # Scale by adding exponent fields, so that infinity and NaN come back as the chip reads them.
    scaled = np.float32(np.int32(magnitude)).view(u32) + u32(
        u32(shared - 126 - magnitude_bits) << 23
    )
    return u32(u32(scaled) | bits & 0x80000000) if magnitude else u32(0)


@entry_point("Tensix rounding", numba.uint32[::1], numba.uint32, numba.boolean)
def _round_blocks(bits: Bits, magnitude_bits: int, in_packer: bool) -> None:
    for first in range(0, len(bits), BLOCK_VALUES):
        block, shared = bits[first : first + BLOCK_VALUES], u32(0)
        for at in range(len(block)):
            shared = max(shared, _exponent(block[at]))
        for at in range(len(block)):
            block[at] = _rounded(block[at], shared, u32(magnitude_bits), in_packer)
