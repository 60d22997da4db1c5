"""Adds products into dest as a Tensix matrix unit does.

One instruction adds 16 products of one fidelity pass to each sum, and rounds it. Within a tile of
K, a pass covers both faces of 16 before the next pass starts.
Sources: tt-isa-documentation `MVMUL.md`; ttsim `tensix.cpp`; tt-llk `llk_math_matmul.h`.
"""

import numba
import numpy as np
from numpy import float32 as f32
from numpy import uint32 as u32
from numpy import uint64 as u64

from shardsim.compiling import OPTIONS, entry_point, step
from shardsim.tensors.dtypes import TILE
from shardsim.tensors.rounding import Floats
from shardsim.tensors.values import chunks

# The multiplier takes so many fraction bits of each operand as its high part, and in all.
LHS_HIGH_BITS, LHS_BITS, RHS_HIGH_BITS, RHS_BITS = 6, 10, 4, 9

_FACE = 16
_STRIP = 256  # columns, so that a face's worth of rhs stays in the host's first cache
_CACHE_LINE_BYTES = 64
_PRODUCTS_PER_CALL = 2**28  # Ctrl-C waits for a compiled call to return

# The adder keeps 10 fraction bits and dest keeps 7, and both round ties away from zero. So half a
# unit of each is added before the bits are cut, and sums drift away from zero.
_TWO_HALVES, _BF16_MASK = 0x1000 + 0x8000, 0xFFFF0000


class Bf16Unit:
    """Multiplies one pair of matrices into a bf16 dest, a range of K at a time."""

    def __init__(self, lhs: Floats, rhs: Floats, passes: int) -> None:
        self._lhs, self._rhs = np.ascontiguousarray(lhs), np.ascontiguousarray(rhs)
        self._passes = passes
        self._faces = np.empty(len(lhs) * _FACE, f32), _aligned(_FACE * _STRIP)

    def multiply(self, start: int, stop: int, dest: Floats | None) -> Floats:
        """Returns any `dest` plus the products from `start` to `stop`. It may overwrite `dest`."""
        lhs, rhs = self._lhs, self._rhs
        height, width = len(lhs), rhs.shape[1]
        dest = np.zeros((height, width), f32) if dest is None else np.ascontiguousarray(dest)
        for rows in chunks(height, width * (stop - start), _PRODUCTS_PER_CALL):
            _accumulate(dest[rows], lhs[rows], rhs, start, stop, self._passes, *self._faces)
        return dest


class F32Unit:
    """Multiplies pairs of parts into an f32 dest, where the order of the sums hardly matters."""

    def __init__(self, lhs_parts: list[Floats], rhs_parts: list[Floats]) -> None:
        self._pairs = list(zip(lhs_parts, rhs_parts, strict=True))

    def multiply(self, start: int, stop: int, dest: Floats | None) -> Floats:
        """Returns any `dest` plus the products from `start` to `stop`. It may overwrite `dest`."""
        products = (lhs[:, start:stop] @ rhs[start:stop] for lhs, rhs in self._pairs)
        total = next(products) if dest is None else dest
        for product in products:
            total += product
        return total


def round_in_dest(sums: Floats) -> Floats:
    """Rounds sums as the adder does on their way into a bf16 dest."""
    rounded = ((sums.view(u32) + u32(_TWO_HALVES)) & u32(_BF16_MASK)).view(f32)
    return np.where(np.isnan(sums), sums, rounded)


def _aligned(count: int) -> Floats:
    """Returns an empty array that starts on a cache line, so that no vector straddles two."""
    room = np.empty(count + _CACHE_LINE_BYTES, f32)
    return room[-room.ctypes.data % _CACHE_LINE_BYTES // room.itemsize :][:count]


@step
def _leading(value: f32, fraction_bits: int) -> f32:
    return u32(f32(value).view(u32) & ~u32((1 << (23 - fraction_bits)) - 1)).view(f32)


@step
def _part(value: f32, high_bits: int, all_bits: int, is_low: bool, is_first: bool) -> f32:
    """Returns the part of an operand that one pass multiplies."""
    high = _leading(value, high_bits)
    part = _leading(value, all_bits) - high if is_low else high
    # Only the first pass sees infinity, since a low part of zero would turn it into NaN.
    return part if is_first or np.isfinite(value) else f32(0)


@step
def _load_lhs(face: Floats, lhs: Floats, first: int, depth: int, phase: int) -> None:
    """Fills `face` with 16 values of each row, of which those past `depth` are zero."""
    for row in range(len(lhs)):
        source, target = lhs[row, first:], face[row * _FACE :]
        for k in range(_FACE):
            target[k] = source[k] if k < depth else f32(0)
    for at in range(len(lhs) * _FACE):
        face[at] = _part(face[at], LHS_HIGH_BITS, LHS_BITS, phase >= 2, phase == 0)


@step
def _load_rhs(face: Floats, rhs: Floats, first: int, depth: int, left: int, phase: int) -> None:
    """Fills `face` with a strip of 16 rows, of which those past `depth` are zero."""
    for k in range(depth):
        source, target = rhs[first + k, left : left + _STRIP], face[k * _STRIP :]
        for at in range(len(source)):
            target[at] = _part(source[at], RHS_HIGH_BITS, RHS_BITS, phase % 2 == 1, phase == 0)
    face[depth * _STRIP :] = 0


# A product has 12 bits, so fusing it with the add changes no result.
@numba.njit(**OPTIONS, forceinline=True, fastmath={"contract"})  # type: ignore[untyped-decorator]
def _add_face(sums: Floats, row: Floats, face: Floats) -> None:
    """Adds 16 products to each sum, in two groups of 8 as the chip does, and rounds it."""
    # Unsigned indices spare the check for negative ones, so that the loop vectorizes.
    for at in range(u64(len(sums))):
        one, two = row[0] * face[at], row[8] * face[u64(8 * _STRIP) + at]
        for k in range(1, 8):
            one += row[k] * face[u64(k * _STRIP) + at]
            two += row[k + 8] * face[u64((k + 8) * _STRIP) + at]
        # No NaN here has a payload that reaches the bits that are added.
        bits = f32(sums[at] + (one + two)).view(u32)
        sums[at] = u32(u32(bits + _TWO_HALVES) & _BF16_MASK).view(f32)


@entry_point(
    "Tensix rounding", *[numba.float32[:, ::1]] * 3, *[numba.int64] * 3, *[numba.float32[::1]] * 2
)
def _accumulate(
    dest: Floats,
    lhs: Floats,
    rhs: Floats,
    start: int,
    stop: int,
    passes: int,
    lhs_face: Floats,
    rhs_face: Floats,
) -> None:
    for tile in range(start, stop, TILE):
        for phase in range(passes):
            for first in range(tile, min(tile + TILE, stop), _FACE):
                depth = min(_FACE, stop - first)
                _load_lhs(lhs_face, lhs, first, depth, phase)
                for left in range(0, dest.shape[1], _STRIP):
                    _load_rhs(rhs_face, rhs, first, depth, left, phase)
                    for row in range(len(dest)):
                        sums = dest[row, left : left + _STRIP]
                        _add_face(sums, lhs_face[row * _FACE :], rhs_face)
