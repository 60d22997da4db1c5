"""Reads one feature of `embedding_bag`, and groups its raw ids into weighted bags."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BeforeValidator, model_validator

from shardsim.config.errors import InputError, under
from shardsim.config.model import Settings, one_of
from shardsim.config.numbers import Count, Integer
from shardsim.ops.base import Operand
from shardsim.ops.common import padding_row, table_ids, table_shape
from shardsim.ops.context import Context
from shardsim.tensors.dtypes import Array, Ints

Combiner = Literal["sum", "mean", "sqrtn"]
Limit = Annotated[
    Count | None, BeforeValidator(lambda value: None if str(value).lower() == "auto" else value)
]

GROUPINGS = ("offsets", "row_splits", "bag_size")
OPERAND_KEYS = ("table", "ids", "weights", "offsets", "row_splits")


@dataclass(frozen=True)
class Bags:
    count: int
    samples: Ints  # of each id; ascending
    ids: Ints
    gains: Array  # with the combiner folded in

    @classmethod
    def single(cls, ids: Ints, skip: int | None = None) -> Self:
        """Returns a bag for each id, which is empty where the id is `skip`."""
        samples = np.flatnonzero(ids.ravel() != skip) if skip is not None else np.arange(ids.size)
        return cls(ids.size, samples, ids.ravel()[samples], np.ones(len(samples)))


class BagKeys(Settings):
    table: Operand | None = None
    ids: Operand | None = None
    weights: Operand | None = None
    offsets: Operand | None = None
    row_splits: Operand | None = None
    bag_size: Count | None = None
    combiner: Annotated[Combiner, one_of(Combiner)] = "sum"
    padding_idx: Integer | None = None
    max_ids_per_partition: Limit = None
    max_unique_ids_per_partition: Limit = None

    @model_validator(mode="after")
    def _check_grouping(self) -> Self:
        given = [key for key in GROUPINGS if getattr(self, key) is not None]
        if len(given) > 1:
            raise InputError(f"{' and '.join(given)} both mark out the bags", "keep one", given[1])
        return self

    @property
    def limits(self) -> tuple[int | None, int | None]:
        return self.max_ids_per_partition, self.max_unique_ids_per_partition

    # The ports of a feature's operands are their keys, after `prefix`.

    def batch_files(self, context: Context, prefix: str) -> list[str]:
        """Returns the files of its ids, whose number any other pattern must match."""
        with under("ids"):
            files = context.data(f"{prefix}ids").files
        for key in ("weights", "offsets", "row_splits"):
            with under(key):
                others = context.data(prefix + key).files if getattr(self, key) else []
            if len(others) > 1 and len(others) != len(files):
                problem = f"it has {len(others)} files, but ids has {max(len(files), 1)}"
                raise InputError(problem, "give both the same pattern", key)
        return list(map(str, files))

    def read(self, context: Context, prefix: str, batch: int = 0) -> Bags:
        rows, _ = table_shape(context.type(f"{prefix}table"), "table")
        with under("ids"):
            shaped = table_ids(context, f"{prefix}ids", rows, batch)
        splits = self._splits(context, prefix, shaped.shape, batch)
        samples, ids = np.repeat(np.arange(len(splits) - 1), np.diff(splits)), shaped.ravel()
        weights = self._weights(context, prefix, shaped, batch)
        if (padding := padding_row(self.padding_idx, rows)) is not None:
            samples, ids, weights = (each[ids != padding] for each in (samples, ids, weights))
        if self.combiner != "sum":
            power = 1 if self.combiner == "mean" else 2
            totals = np.bincount(samples, weights**power)[samples] ** (1 / power)
            weights = np.divide(weights, totals, np.zeros(len(ids)), where=totals != 0)
        return Bags(len(splits) - 1, samples, ids, weights)

    def _weights(self, context: Context, prefix: str, ids: Ints, batch: int) -> Array:
        if self.weights is None:
            return np.ones(ids.size)
        with under("weights"):
            weights = context.data(f"{prefix}weights", batch).values().dense().astype(np.float64)
        is_flat = 1 in (weights.ndim, ids.ndim)
        if weights.shape != ids.shape and not (is_flat and weights.size == ids.size):
            problem = f"there are {list(weights.shape)} weights for {list(ids.shape)} ids"
            raise InputError(problem, "give it the shape of ids, in every batch", "weights")
        return weights.ravel()

    def _splits(self, context: Context, prefix: str, shape: tuple[int, ...], batch: int) -> Ints:
        """Returns where each bag starts among the ids, and where the last ends."""
        count = int(np.prod(shape))
        if not (self.offsets or self.row_splits):
            lines = None if self.bag_size else context.data(f"{prefix}ids", batch).row_splits
            if lines is not None:
                return lines
            size = self.bag_size or (shape[1] if len(shape) == 2 else None)
            if size is None:
                fix = "add bag_size, offsets or row_splits, or give ids the shape [batch, bag]"
                raise InputError("nothing says where each bag ends", fix, "ids")
            if size and count % size:
                fix = f"use a divisor of {count}, or offsets for bags of different sizes"
                raise InputError(f"{count} ids do not fill bags of {size}", fix, "bag_size")
            return np.arange((count // size if size else shape[0]) + 1) * size
        key = "offsets" if self.offsets else "row_splits"
        with under(key):
            given = context.data(prefix + key, batch).ids(None, sorted=False).ravel()
        splits = np.append(given, count) if self.offsets else given
        if not len(splits) or splits[0] != 0 or splits[-1] != count or (np.diff(splits) < 0).any():
            rule = f"stay within the {count} ids" if self.offsets else f"end at the {count} ids"
            raise InputError(
                f"{np.array2string(given, threshold=8, separator=', ')} cannot mark out the bags",
                f"{key} must start at 0, never fall, and {rule}",
                key,
            )
        return splits
