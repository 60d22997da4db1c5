"""Rectangles of a tensor's padded matrix, which is how dense cores share out an output."""

from collections.abc import Iterable, Iterator
from itertools import product

import numpy as np

from shardsim.config.integers import ceil_div, round_up
from shardsim.ops.common import runs
from shardsim.tensors.dtypes import TILE, Ints
from shardsim.tensors.layout import Layout
from shardsim.tensors.placement import Shape
from shardsim.tensors.tensor import Arrangement

Rectangle = tuple[range, range]  # rows as stored, with padding, and columns
Box = tuple[range, ...]  # a range along each axis of a tensor

CHUNKS_PER_CORE = 8  # enough that reading, computing and writing overlap


def regions(
    tensor: Arrangement, chip: int, rectangles: Iterable[Rectangle]
) -> Iterator[tuple[Ints, range]]:
    """Yields rectangles of a chip's part as rows and columns of the whole, without padding."""
    layout = tensor.layout
    if not layout.type.size:
        return
    height = layout.type.height
    stored_height = round_up(height, TILE) if layout.tiled else height
    for stored_rows, columns in rectangles:
        matrix, row = np.divmod(np.arange(stored_rows.start, stored_rows.stop), stored_height)
        rows = (matrix * height + row)[(row < height) & (matrix * height < layout.type.rows)]
        columns = range(columns.start, min(columns.stop, layout.type.columns))
        rows, columns = tensor.placement.to_whole(tensor.type.shape, chip, rows, columns)
        if len(rows) and columns:
            yield rows, columns


def whole_rectangle(layout: Layout) -> Rectangle:
    return range(layout.padded_shape[0]), range(layout.padded_shape[1])


def shard_rectangles(layout: Layout) -> list[Rectangle]:
    rows, columns = map(runs, whole_rectangle(layout), layout.shard_shape)
    return list(product(rows, columns))


def tile_count(rows: int, columns: int) -> int:
    return ceil_div(rows, TILE) * ceil_div(columns, TILE)


def cut(rectangle: Rectangle, tiles: int) -> list[Rectangle]:
    """Cuts a rectangle into ones of at most that many tiles, as wide as can be."""
    rows, columns = rectangle
    if not rows or not columns:
        return []
    across = min(ceil_div(len(columns), TILE), tiles)
    return list(product(runs(rows, tiles // across * TILE), runs(columns, across * TILE)))


def box_region(shape: Shape, box: Box) -> tuple[Ints, range]:
    """Returns the rows and the columns of a tensor that a box covers."""
    rows = np.zeros(1, np.int64)
    for length, span in zip(shape[:-1], box, strict=False):
        rows = (rows[:, None] * length + np.arange(span.start, span.stop)).ravel()
    return rows, box[-1] if box else range(1)


def row_indices(shape: Shape, rows: Ints) -> Ints:
    """Returns the index of each row along each axis but the last, as a matrix of axes by rows."""
    if len(shape) < 2:
        return np.zeros((0, len(rows)), np.int64)
    return np.array(np.unravel_index(rows, shape[:-1]))


def rows_at(shape: Shape, indices: Ints) -> Ints:
    """Returns the rows that `row_indices` gave. Along an axis of length 1, any index means 0."""
    if len(shape) < 2:
        return np.zeros(indices.shape[1], np.int64)
    rows: Ints = np.ravel_multi_index(tuple(indices[1 - len(shape) :]), shape[:-1], mode="clip")
    return rows
