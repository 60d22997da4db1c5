"""Finds an owner's tokens among the tables, and a source's samples among the outputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shardsim.config.integers import round_up
from shardsim.ops.plan import Port, PortValues, Tensors
from shardsim.tensors.dtypes import Array, Ints, storage
from shardsim.tensors.tensor import SIZE, Requests, Tensor
from shardsim.tensors.values import TensorType, chunks

WIDTH_MULTIPLE = 8
_ROWS_AT_ONCE = 2**17


@dataclass(frozen=True)
class StackedTable:
    """Says where one table's rows lie among the tokens of its stack."""

    port: Port
    type: TensorType
    first_token: int
    tokens: int  # on each owner
    shift: int | None  # of its mod sharding; None if its rows are stored owner by owner

    def rows(self, owners: Ints, tokens: Ints, cores: int) -> Ints:
        """Returns the row of the whole table that each owner's token stands for."""
        if self.shift is None:
            return owners * self.tokens + tokens - self.first_token
        return (tokens - self.first_token) * cores + (owners - self.shift) % cores


@dataclass(frozen=True)
class Feature:
    """Describes a tensor with a row for each sample. Each source has an equal run of its rows."""

    port: Port
    type: TensorType
    first_sample: int
    samples: int  # on each source
    columns: range | None = None  # if the tensor holds several features side by side


@dataclass(frozen=True)
class Stack:
    tables: list[StackedTable]
    features: list[Feature]
    cores: int  # on all chips
    cores_per_chip: int

    @cached_property
    def width(self) -> int:
        return round_up(max(table.type.columns for table in self.tables), WIDTH_MULTIPLE)

    @cached_property
    def row_bytes(self) -> int:
        return self.width * storage(self.tables[0].type.dtype).itemsize

    def table_of(self, tokens: Ints) -> Ints:
        return np.searchsorted([table.first_token for table in self.tables[1:]], tokens, "right")

    def count_by_table(self, tokens: Ints, groups: Ints, group_count: int) -> Ints:
        """Returns how many of the tokens there are for each table and group."""
        cells = self.table_of(tokens) * group_count + groups
        return np.bincount(cells, minlength=len(self.tables) * group_count).reshape(-1, group_count)

    def by_table(self, tokens: Ints) -> Iterator[tuple[StackedTable, Ints]]:
        """Yields each table that the tokens touch, with the positions of its tokens."""
        if len(self.tables) == 1:
            yield self.tables[0], np.arange(len(tokens))
            return
        which = self.table_of(tokens)
        order = np.argsort(which.astype(np.uint16), kind="stable")
        ends = np.bincount(which).cumsum()
        for table, at in zip(self.tables, np.split(order, ends[:-1]), strict=False):
            if len(at):
                yield table, at

    def row_requests(self, tensors: Tensors, owners: Ints, tokens: Ints) -> Requests:
        """Returns the requests for each token's row, with a first axis for the rows.

        A row that has fewer pages than others ends in blanks, which are requests of size 0.
        """
        most = max(tensors[table.port].layout.pages_across for table in self.tables)
        pages = np.zeros((len(tokens), most, 3), np.int64)
        for chunk in chunks(len(tokens), most, _ROWS_AT_ONCE):
            firsts, own = owners[chunk] % self.cores_per_chip, tokens[chunk]
            for table, at in self.by_table(own):
                rows = firsts[at] * table.tokens + own[at] - table.first_token
                found = _rows_on_chip(tensors[table.port], rows)
                across = tensors[table.port].layout.pages_across
                pages[chunk][at, :across] = found.reshape(-1, across, 3)
        return pages

    def row_values(self, values: PortValues, owners: Ints, tokens: Ints, dtype: np.dtype) -> Array:
        matrix = np.zeros((len(tokens), self.width), dtype)
        for table, at in self.by_table(tokens):
            rows = values[table.port].rows(table.rows(owners[at], tokens[at], self.cores))
            matrix[at, : rows.shape[1]] = rows
        return matrix

    def by_feature(self, source: int, samples: Ints) -> Iterator[tuple[Feature, Ints, Ints]]:
        """Yields each feature, its positions among the samples, and their rows in its tensor."""
        for feature in self.features:
            offsets = samples - feature.first_sample
            rows = source * feature.samples + offsets
            real = (offsets >= 0) & (offsets < feature.samples) & (rows < feature.type.rows)
            if real.any():
                yield feature, np.flatnonzero(real), rows[real]

    def sample_requests(self, tensors: Tensors, source: int, samples: Ints) -> Requests:
        first_source = source - source % self.cores_per_chip
        parts = [
            _rows_on_chip(
                tensors[feature.port], rows - first_source * feature.samples, feature.columns
            )
            for feature, _, rows in self.by_feature(source, samples)
        ]
        return np.concatenate([np.empty((0, 3), np.int64), *parts])


def _rows_on_chip(tensor: Tensor, rows: Ints, columns: range | None = None) -> Requests:
    # Equal runs for each core can overshoot a chip's part by a few rows, which wrap round.
    return tensor.region(rows % max(tensor.layout.type.rows, 1), columns)


def without_blanks(rows: Requests) -> Requests:
    """Returns rows of `Stack.row_requests` as one flat run of requests, without the blanks."""
    return rows[:, 0] if rows.shape[1] == 1 else rows[rows[..., SIZE] > 0]
