"""Steps of planning that several ops share."""

import numpy as np

from shardsim.config.errors import InputError, under
from shardsim.hardware.floorplan import FloorPlan
from shardsim.ops.base import EngineName, Site
from shardsim.tensors.dtypes import Array, Ints
from shardsim.tensors.values import chunks

_LEAST_TELLING_LOAD = 256  # rows on one core; with fewer, latency hides any imbalance


def scalar(site: Site, key: str, value: float | str) -> float:
    """A scalar operand, given as a number or by the name of a tensor."""
    if not isinstance(value, str):
        return value
    with under(key):
        array = site.known(value).astype(np.float64)
    if len(np.unique(array)) != 1 or not np.isfinite(array).all():
        raise InputError(f"'{value}' is not one number", "give a number, or a scalar", key)
    number = float(array.flat[0])
    return int(number) if number.is_integer() else number


def count(site: Site, key: str, value: float | str, least: int) -> int:
    number = scalar(site, key, value)
    if not isinstance(number, int) or number < least:
        raise InputError(f"{number} is not valid", f"use a whole number from {least} up", key)
    return number


def table_ids(site: Site, key: str, name: str, rows: int, batch: int = 0) -> Ints:
    """Ids that must each name one of a table's rows."""
    with under(key):
        ids = site.ids(name, rows, batch)
    if len(bad := np.flatnonzero((ids < 0) | (ids >= rows))):
        where = f" of {files[batch]}" if len(files := site.batches(name)) > 1 else ""
        raise InputError(
            f"id {ids.flat[bad[0]]} at position {bad[0]}{where} is out of range for a table of "
            f"{rows:,} rows",
            f"use ids from 0 to {rows - 1}" + f", or {ids.max() + 1} rows" * bool(ids.min() >= 0),
            key,
        )
    return ids


def table_shape(site: Site, key: str, name: str) -> tuple[int, int]:
    type = site.type_of(name)
    if len(type.shape) < 2 or type.rows != type.shape[-2] or not type.size:
        raise InputError(f"its shape is {list(type.shape)}", "use [rows, width]", key)
    return type.rows, type.columns


def padding_row(padding_idx: int | None, rows: int) -> int | None:
    """A negative index counts from the end."""
    if padding_idx is not None and not -rows <= padding_idx < rows:
        fix = f"use {-rows} to {rows - 1}"
        raise InputError(f"the table has {rows:,} rows", fix, "padding_idx")
    return None if padding_idx is None else padding_idx % rows


def choose_engine(site: Site, given: EngineName | None) -> EngineName:
    has_sparse = site.hardware.sparse_cores.count > 0
    if given == "sparse" and not has_sparse:
        raise InputError(f"{site.hardware.name} has no sparse cores", "use dense", "engine")
    return given or ("sparse" if has_sparse else "dense")


def imbalance(loads: Ints) -> float:
    """The largest over the mean."""
    return float(loads.max() / loads.mean()) if loads.any() else 1.0


def telling_imbalance(*loads: Ints) -> float:
    """The worst imbalance among loads that are large enough to show in the time."""
    return max((imbalance(each) for each in loads if each.max() >= _LEAST_TELLING_LOAD), default=1)


def split_work(floor: FloorPlan, units: int) -> dict[int, range]:
    """TT-NN's split: runs of units to dense cores, column by column, the longer runs first."""
    columns, rows = floor.hardware.dense_cores.grid
    cores = [floor.core_at(x, y) for x in range(columns) for y in range(rows)][: max(units, 1)]
    each, extra = divmod(units, len(cores))
    starts = [rank * each + min(rank, extra) for rank in range(len(cores) + 1)]
    return dict(zip(cores, map(range, starts, starts[1:]), strict=True))


def reduce_in_order(function: np.ufunc, totals: Array, targets: Ints, rows: Array) -> None:
    """Folds each row into the row of `totals` that it targets, rounding after every step."""
    width = totals.shape[1]
    for chunk in chunks(len(rows), width):
        cells = targets[chunk, None] * width + np.arange(width)
        function.at(totals.reshape(-1), cells.ravel(), rows[chunk].ravel())
