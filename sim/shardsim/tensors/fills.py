"""Generated tensor values.

Each value depends only on the seed and its own position, so a huge table costs only the rows that
are read.
"""

import hashlib
import math
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from shardsim.config.errors import InputError, under
from shardsim.config.model import Settings, one_of
from shardsim.config.numbers import Count, Element, NonNegative, Number
from shardsim.tensors import zipf
from shardsim.tensors.dtypes import (
    Array,
    Ints,
    check_range,
    convert,
    exact_below,
    is_integer,
    storage,
)
from shardsim.tensors.losses import Loss, loss
from shardsim.tensors.values import TensorType, Values, chunks, zeros

FillKind = Literal["uniform", "normal", "zipf", "constant", "zeros", "ones", "arange"]

_KEYS_BY_KIND: dict[FillKind, set[str]] = {
    "uniform": {"low", "high", "sorted"},
    "normal": {"mean", "std"},
    "zipf": {"exponent", "high", "repeat", "window", "sorted"},
    "constant": {"value"},
}
PROBED_VALUES = 1000
_MAX_REPEAT_CHAIN = 4096
_LARGEST_NARROW = 1e30  # well within float32


class Fill(Settings):
    shorthand: ClassVar = "kind"

    kind: Annotated[FillKind, one_of(FillKind, random="uniform", randn="normal")] = "uniform"
    low: Number | None = None
    high: Number | None = None
    mean: Number = 0
    std: NonNegative = 1
    value: Element = 0
    exponent: NonNegative = 1
    repeat: Annotated[NonNegative, Field(le=0.99)] = 0
    window: Count = 1024
    sorted: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        allowed = _KEYS_BY_KIND.get(self.kind, set())
        if misplaced := self.model_fields_set - allowed - {"kind"}:
            key = min(misplaced)
            owners = " or ".join(kind for kind, keys in _KEYS_BY_KIND.items() if key in keys)
            raise InputError(f"a {self.kind} fill has no {key}", f"use kind: {owners}", key)
        return self

    def completed(self, type: TensorType, id_limit: int | None) -> Self:
        """Returns this fill with `low` and `high` set and checked.

        Ids default to the whole range that the first op to use them accepts, which is `id_limit`.
        """
        whole = is_integer(type.dtype) or id_limit is not None or self.kind == "zipf"
        low, high = self.low, self.high
        if high is None and id_limit:
            high = min(id_limit, exact_below(type.dtype))
        elif high is None:
            high = 100 if whole else 1
        if low is None:
            low = 0 if whole else -abs(high)
        if self.kind in ("uniform", "zipf"):
            if not low < high or (whole and math.ceil(low) >= math.ceil(high)):
                raise InputError(f"no value lies from {low} up to {high}", "raise high", "high")
            if high - low >= (2**63 if whole else math.inf):
                raise InputError(f"{low} to {high} is too wide a range", "narrow it", "high")
            if is_integer(type.dtype):
                with under("high"):
                    check_range(np.array([math.ceil(low), math.ceil(high) - 1]), type.dtype)
        return self.model_copy(update={"low": low, "high": high})

    def described(self) -> dict[str, object]:
        """Returns the keys that apply to this kind of fill, with their values."""
        return self.model_dump(include={"kind", *_KEYS_BY_KIND.get(self.kind, ())})


class Generated(Values):
    """Values that are drawn from a fill whenever they are read."""

    def __init__(self, type: TensorType, fill: Fill, seed: str, *, whole: bool = False) -> None:
        """Sets up the draws. With `whole`, even a float type gets whole numbers, as ids need."""
        super().__init__(type)
        self.fill = fill
        self._whole = whole or is_integer(type.dtype)
        self._is_floats = fill.kind == "normal" or (fill.kind == "uniform" and not self._whole)
        self._key = np.frombuffer(hashlib.sha256(seed.encode()).digest(), np.uint64)

    def rows(self, indices: Ints) -> Array:
        matrix = np.empty((len(indices), self.type.columns), storage(self.type.dtype))
        self._draw(indices, matrix)
        return matrix

    def dense(self) -> Array:
        array, type = zeros(self.type), self.type
        self._draw(np.arange(type.rows), array.reshape(type.rows, type.columns))
        return array

    def loss(self) -> Loss | None:
        """Returns what the dtype destroys of `PROBED_VALUES` values that stand for all of them."""
        kind, dtype = self.fill.kind, self.type.dtype
        is_for_floats = -1 < (self.fill.low or 0) <= 0 < (self.fill.high or 0) < 1
        if kind == "arange":
            drawn = np.linspace(0, max(self.type.size - 1, 0), PROBED_VALUES).astype(np.int64)
        elif is_integer(dtype) and kind in ("uniform", "zipf") and not is_for_floats:
            return None  # their range was checked
        else:
            drawn = Generated(TensorType((PROBED_VALUES,), "f64"), self.fill, "").dense()
        try:
            converted = convert(drawn, dtype)
        except InputError:  # which the values themselves will raise, if they are ever drawn
            return None
        return loss(drawn, converted, dtype, exact=is_integer(dtype) and kind != "normal")

    def _draw(self, indices: Ints, matrix: Array) -> None:
        """Writes the rows at `indices` into `matrix`."""
        columns = self.type.columns
        for chunk in chunks(len(indices), columns):
            values = (
                self._rows_of_floats(indices[chunk])
                if self._is_floats
                else self._at(indices[chunk, None] * columns + np.arange(columns))
            )
            values = np.sort(values) if self.fill.sorted else values
            matrix[chunk] = convert(values, self.type.dtype)

    def _rows_of_floats(self, rows: Ints) -> Array:
        """Returns rows of uniform or normal floats.

        Most generated values are weights, so these are drawn in 32 bits, of which a processor
        handles many at once.
        """
        fill, unit = self.fill, self._narrow_unit(rows, 0)
        assert fill.low is not None
        assert fill.high is not None
        offset, scale = fill.low, fill.high - fill.low
        if fill.kind == "normal":  # Box-Muller
            radius = np.sqrt(-2 * np.log(1 - unit))
            offset, scale = fill.mean, fill.std
            unit = radius * np.cos(self._narrow_unit(rows, 1) * np.float32(2 * np.pi))
        is_huge = max(abs(offset), abs(scale)) > _LARGEST_NARROW
        if self.type.dtype == "f64" or self._whole or is_huge:
            unit = unit.astype(np.float64)
        unit *= scale
        unit += offset
        return unit

    def _narrow_unit(self, rows: Ints, stream: int) -> Array:
        """Returns rows of float32 that are uniform from 0 up to 1.

        Each value is MurmurHash3's finalizer on its column, keyed by its row.
        """
        keys = self._bits(rows[:, None], stream)
        columns = np.arange(self.type.columns, dtype=np.uint32)
        bits = keys.astype(np.uint32) + columns * np.uint32(0x9E3779B9)
        bits ^= bits >> 16
        bits *= np.uint32(0x85EBCA6B)
        bits += (keys >> 32).astype(np.uint32)
        bits ^= bits >> 13
        bits *= np.uint32(0xC2B2AE35)
        bits >>= 8
        unit = bits.view(np.int32).astype(np.float32)
        unit *= 2.0**-24
        return unit

    def _at(self, positions: Ints) -> Array:
        """Returns the values at flat `positions`, for any fill but one of random floats."""
        fill = self.fill
        assert fill.low is not None
        assert fill.high is not None
        match fill.kind:
            case "uniform":
                low, high = math.ceil(fill.low), math.ceil(fill.high)
                return (self._bits(positions, 0) % np.uint64(high - low)).view(np.int64) + low
            case "zipf":
                draws = self._unit(self._first_occurrence(positions), 0)
                return zipf.ids(draws, fill.exponent, math.ceil(fill.high))
            case "arange":
                return positions
            case _:
                return np.full(positions.shape, 1 if fill.kind == "ones" else fill.value)

    def _first_occurrence(self, positions: Ints) -> Ints:
        """Returns the position at which each id was first drawn.

        With probability `repeat`, an id copies one of the `window` ids before it.
        """
        if not self.fill.repeat:
            return positions
        origins = positions.ravel().copy()
        moving = np.arange(len(origins))  # the ids that may still be copies of earlier ones
        for _ in range(_MAX_REPEAT_CHAIN):
            at = origins[moving]
            back = 1 + (self._unit(at, 2) * np.minimum(self.fill.window, at)).astype(np.int64)
            copies = (self._unit(at, 1) < self.fill.repeat) & (at > 0)
            moving = moving[copies]
            if not len(moving):
                break
            origins[moving] -= back[copies]
        return origins.reshape(positions.shape)

    def _unit(self, positions: Ints, stream: int) -> Array:
        """Returns a float64 for each position, uniform from 0 up to 1."""
        return (self._bits(positions, stream) >> 11).view(np.int64) * 2.0**-53

    def _bits(self, positions: Ints, stream: int) -> NDArray[np.uint64]:
        """Returns 64 random bits for each position: SplitMix64 (Steele, Lea and Flood, 2014)."""
        bits: NDArray[np.uint64] = positions.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        bits += self._key[stream]
        bits ^= bits >> 30
        bits *= np.uint64(0xBF58476D1CE4E5B9)
        bits ^= bits >> 27
        bits *= np.uint64(0x94D049BB133111EB)
        bits ^= bits >> 31
        return bits
