"""A tensor's values, which need not all be in host memory.

A tensor is read as a matrix: its last axis is the columns, and the others fold into rows.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shardsim.config.errors import CapacityError
from shardsim.tensors.dtypes import Array, DTypeName, Ints, storage

CHUNK_VALUES = 2**16  # few enough to stay in the processor's cache
MAX_DENSE_BYTES = 8 * 2**30


@dataclass(frozen=True)
class TensorType:
    """A tensor's shape and dtype."""

    shape: tuple[int, ...]
    dtype: DTypeName

    @property
    def rows(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def columns(self) -> int:
        return self.shape[-1] if self.shape else 1

    @property
    def height(self) -> int:
        """Returns the length of the last axis but one, which tiles pad."""
        return self.shape[-2] if len(self.shape) > 1 else 1

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def host_bytes(self) -> int:
        return self.size * storage(self.dtype).itemsize

    def __str__(self) -> str:
        return f"{list(self.shape)} {self.dtype}"


class Values(ABC):
    """A tensor's values, which can be read a few rows at a time or all at once."""

    def __init__(self, type: TensorType) -> None:
        self.type = type

    @abstractmethod
    def rows(self, indices: Ints) -> Array:
        """Returns a new matrix of the rows at `indices`."""

    def matrix(self) -> Array:
        """Returns the whole tensor as rows and columns. The caller must not change it."""
        return self.dense().reshape(self.type.rows, self.type.columns)

    def dense(self) -> Array:
        """Returns the whole tensor. The caller must not change it."""
        array = zeros(self.type)
        matrix = array.reshape(self.type.rows, self.type.columns)
        for chunk in chunks(*matrix.shape):
            matrix[chunk] = self.rows(np.arange(chunk.start, chunk.stop))
        return array


class Stored(Values):
    """Values that are held in an array."""

    def __init__(self, array: Array, dtype: DTypeName) -> None:
        assert array.dtype == storage(dtype)
        super().__init__(TensorType(array.shape, dtype))
        self._array = np.asarray(array, order="C")

    def rows(self, indices: Ints) -> Array:
        return self.matrix()[indices]

    def dense(self) -> Array:
        return self._array


class Patched(Values):
    """A table in which some rows have new values. `changed` holds their indices, sorted."""

    def __init__(self, base: Values, changed: Ints, values: Array) -> None:
        super().__init__(base.type)
        base = base.source if isinstance(base, Kept) else base
        if isinstance(base, Patched):
            kept = ~np.isin(base.changed, changed)
            changed = np.append(base.changed[kept], changed)
            order = np.argsort(changed)
            changed, values = changed[order], np.concatenate([base.values[kept], values])[order]
            base = base.base
        self.base: Values = base
        self.changed: Ints = changed
        self.values: Array = values

    def rows(self, indices: Ints) -> Array:
        at = np.searchsorted(self.changed, indices)
        is_changed = at < len(self.changed)
        is_changed[is_changed] = self.changed[at[is_changed]] == indices[is_changed]
        matrix = np.empty((len(indices), self.type.columns), self.values.dtype)
        matrix[is_changed] = self.values[at[is_changed]]
        matrix[~is_changed] = self.base.rows(indices[~is_changed])
        return matrix


class Zeros(Values):
    def rows(self, indices: Ints) -> Array:
        return np.zeros((len(indices), self.type.columns), storage(self.type.dtype))


class Kept(Values):
    """A cache around other values, so that their whole tensor is built at most once."""

    def __init__(self, values: Values) -> None:
        super().__init__(values.type)
        self.source = values
        self._whole: Array | None = None

    def rows(self, indices: Ints) -> Array:
        return self.source.rows(indices) if self._whole is None else self.matrix()[indices]

    def dense(self) -> Array:
        if self._whole is None:
            self._whole = self.source.dense()
        return self._whole


def zeros(type: TensorType) -> Array:
    """Returns a host array of zeros, or refuses one so large that the host might run out."""
    if type.host_bytes > MAX_DENSE_BYTES:
        raise CapacityError(
            f"the values of a {type} tensor need {type.host_bytes / 2**30:,.1f} GiB of host "
            f"memory, and the limit is {MAX_DENSE_BYTES // 2**30} GiB",
            "run with --timing-only, or use a smaller shape",
        )
    return np.zeros(type.shape, storage(type.dtype))


def chunks(rows: int, columns: int, values: int = CHUNK_VALUES) -> Iterator[slice]:
    """Yields slices of consecutive rows that hold about `values` values each."""
    step = max(1, values // max(columns, 1))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))
