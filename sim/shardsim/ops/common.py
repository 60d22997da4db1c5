"""Steps of planning that several ops share."""

import numpy as np

from shardsim.config.errors import CapacityError, InputError, under
from shardsim.hardware.floorplan import FloorPlan
from shardsim.ops.base import Alternative, EngineName
from shardsim.ops.context import Context
from shardsim.ops.plan import Port
from shardsim.tensors.dtypes import Array, Ints
from shardsim.tensors.values import TensorType, chunks

_LEAST_TELLING_LOAD = 256  # rows on one core; with fewer, latency hides any imbalance


def scalar(context: Context, port: Port, value: float | str) -> float:
    """Returns a scalar operand, which is given as a number or by the name of a tensor."""
    if not isinstance(value, str):
        return value
    with under(*port.split(".")):
        array = context.data(port).values().dense().astype(np.float64)
    if len(np.unique(array)) != 1 or not np.isfinite(array).all():
        raise InputError(f"'{value}' is not one number", "give a number, or a scalar", port)
    number = float(array.flat[0])
    return int(number) if number.is_integer() else number


def count(context: Context, port: Port, value: float | str, least: int) -> int:
    """Returns a scalar operand that must be a whole number."""
    number = scalar(context, port, value)
    if not isinstance(number, int) or number < least:
        raise InputError(f"{number} is not valid", f"use a whole number from {least} up", port)
    return number


def table_ids(context: Context, port: Port, rows: int, batch: int = 0) -> Ints:
    """Returns ids that must each name one of a table's rows."""
    ids = context.data(port, batch).ids(rows, sorted=False)
    if len(bad := np.flatnonzero((ids < 0) | (ids >= rows))):
        files = context.data(port).files
        where = f" of {files[batch]}" if len(files) > 1 else ""
        fix = f"use ids from 0 to {rows - 1}"
        if ids.min() >= 0:
            fix += f", or {ids.max() + 1} rows"
        fix += "".join(f"\n  warning: {each}" for each in context.data(port, batch).warnings())
        raise InputError(
            f"id {ids.flat[bad[0]]} at position {bad[0]}{where} is out of range for a table of "
            f"{rows:,} rows",
            fix,
        )
    return ids


def table_shape(type: TensorType, key: str) -> tuple[int, int]:
    """Returns a table's rows and width, and refuses a tensor that is no table."""
    if len(type.shape) < 2 or type.rows != type.shape[-2] or not type.size:
        raise InputError(f"its shape is {list(type.shape)}", "use [rows, width]", key)
    return type.rows, type.columns


def padding_row(padding_idx: int | None, rows: int) -> int | None:
    """Returns the row that `padding_idx` names. A negative index counts from the end."""
    if padding_idx is not None and not -rows <= padding_idx < rows:
        fix = f"use {-rows} to {rows - 1}"
        raise InputError(f"the table has {rows:,} rows", fix, "padding_idx")
    return None if padding_idx is None else padding_idx % rows


def checked_axis(axis: int, type: TensorType) -> int:
    """Returns the axis that an op's `axis` key names. A negative one counts from the end."""
    rank = len(type.shape)
    if not -rank <= axis < rank:
        fix = f"use {-rank} to {rank - 1}" if rank else "give the input an axis"
        raise InputError(f"the input, {type}, has {rank} axes", fix, "axis")
    return axis % rank


def choose_engine(context: Context, given: EngineName | None) -> EngineName:
    has_sparse = context.hardware.sparse_cores.count > 0
    if given == "sparse" and not has_sparse:
        raise InputError(f"{context.hardware.name} has no sparse cores", "use dense", "engine")
    return given or ("sparse" if has_sparse else "dense")


def other_engine(engine: EngineName) -> Alternative:
    other = "dense" if engine == "sparse" else "sparse"
    return Alternative(f"on {other} cores", {"engine": other})


def check_buffers(needed_bytes: int, room_bytes: int) -> None:
    """Refuses buffers that do not fit the L1 that is free."""
    if room_bytes < needed_bytes:
        problem = f"buffers need {needed_bytes:,} B of L1, and {room_bytes:,} B are available"
        raise CapacityError(problem, "use narrower rows, or keep fewer tensors in L1")


def imbalance(loads: Ints) -> float:
    """Returns the largest load over the mean."""
    return float(loads.max() / loads.mean()) if loads.any() else 1.0


def telling_imbalance(*loads: Ints) -> float:
    """Returns the worst imbalance among loads that are large enough to show in the time."""
    return max((imbalance(each) for each in loads if each.max() >= _LEAST_TELLING_LOAD), default=1)


def split_work(floor: FloorPlan, units: int) -> dict[int, range]:
    """Deals runs of units to dense cores as TT-NN does: column by column, the longer runs first."""
    columns, rows = floor.hardware.dense_cores.grid
    cores = [floor.core_at(x, y) for x in range(columns) for y in range(rows)][: max(units, 1)]
    each, extra = divmod(units, len(cores))
    starts = [rank * each + min(rank, extra) for rank in range(len(cores) + 1)]
    return dict(zip(cores, map(range, starts, starts[1:]), strict=True))


def runs(whole: range, length: int) -> list[range]:
    """Cuts a range into runs of that length, of which the last may be shorter."""
    return [whole[start : start + length] for start in range(0, len(whole), length)]


def overlap(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))


def reduce_in_order(function: np.ufunc, totals: Array, targets: Ints, rows: Array) -> None:
    """Folds each row into the row of `totals` that it targets, rounding after every step."""
    width = totals.shape[1]
    for chunk in chunks(len(rows), width):
        cells = targets[chunk, None] * width + np.arange(width)
        function.at(totals.reshape(-1), cells.ravel(), rows[chunk].ravel())
