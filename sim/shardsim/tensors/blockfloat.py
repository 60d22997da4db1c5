"""Tenstorrent's block floats: 16 neighbours in a row share the largest one's exponent.

The host and the chip's packer round differently. Both functions take and return float32.
Sources: tt-metal `blockfloat_common.cpp`; tt-isa-documentation `Packers/FormatConversion.md`.
"""

import numpy as np
from numpy.typing import NDArray

GROUP = 16

Floats = NDArray[np.float32]
Bits = NDArray[np.uint32]

_SIGN, _FRACTION, _HIDDEN_ONE = np.uint32(1 << 31), np.uint32((1 << 23) - 1), np.uint32(1 << 23)


def round_on_host(values: Floats, magnitude_bits: int) -> Floats:
    """Aligns by dropping bits, then rounds what is left to nearest even."""
    bits = _grouped(values)
    aligned, shared_exponent = _aligned(bits)
    dropped = 24 - magnitude_bits
    magnitude = (aligned + (1 << dropped - 1) - 1 + (aligned >> dropped & 1)) >> dropped
    magnitude = np.minimum(magnitude, (1 << magnitude_bits) - 1)
    return _decoded(bits, magnitude, shared_exponent, magnitude_bits, values.shape)


def round_in_packer(values: Floats, magnitude_bits: int) -> Floats:
    """Rounds twice to bfp8, with ties away from zero, and cuts that down for bfp4."""
    bits = _grouped(round_ties_away(values, fraction_bits=6))
    aligned, shared_exponent = _aligned(bits)
    magnitude = np.minimum((aligned + (1 << 16)) >> 17, 127) >> (7 - magnitude_bits)
    return _decoded(bits, magnitude, shared_exponent, magnitude_bits, values.shape)


def round_ties_away(values: Floats, fraction_bits: int) -> Floats:
    half = np.uint32(1 << 22 - fraction_bits)
    return truncate((values.view(np.uint32) + half).view(np.float32), fraction_bits)


def truncate(values: Floats, fraction_bits: int) -> Floats:
    kept = ~np.uint32((1 << 23 - fraction_bits) - 1)
    return (values.view(np.uint32) & kept).view(np.float32)


def _grouped(values: Floats) -> Bits:
    rows = np.atleast_1d(values)
    if padding := -rows.shape[-1] % GROUP:
        rows = np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, padding)])
    return np.ascontiguousarray(rows).view(np.uint32).reshape(-1, GROUP)


def _aligned(bits: Bits) -> tuple[Bits, Bits]:
    """Each 24-bit significand shifted to its group's exponent, and that exponent."""
    exponent = bits >> 23 & 0xFF
    shared: Bits = exponent.ravel().view(np.uint32)
    while len(shared) > len(bits):  # far quicker than max() along so short an axis
        shared = np.maximum(shared[0::2], shared[1::2])
    shared = shared[:, None]
    significand = (bits & _FRACTION | _HIDDEN_ONE) * (exponent > 0)
    return significand >> np.minimum(shared - exponent, 31), shared


def _decoded(
    bits: Bits, magnitude: Bits, exponent: Bits, magnitude_bits: int, shape: tuple[int, ...]
) -> Floats:
    # Scale by adding exponent fields, so that infinity and NaN come back as the chip reads them.
    as_float = magnitude.view(np.int32).astype(np.float32).view(np.uint32)
    scaled = as_float + ((exponent - (126 + magnitude_bits)) << 23)
    decoded: Floats = ((scaled | bits & _SIGN) * (magnitude > 0)).view(np.float32)
    if not decoded.size:
        return decoded.reshape(shape)
    width = shape[-1] if shape else 1
    return decoded.reshape(-1, width + -width % GROUP)[:, :width].reshape(shape)
