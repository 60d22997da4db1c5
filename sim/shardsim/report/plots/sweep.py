"""Draws the figures of a sweep."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from statistics import fmean, pvariance
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from shardsim.config.errors import InputError, suggest
from shardsim.config.integers import ceil_div
from shardsim.report.plots import style
from shardsim.report.plots.style import label_rows, new_figure, short
from shardsim.report.units import time_unit
from shardsim.results.sweep import COLUMNS, Row, SweepTable, costs, pareto_front
from shardsim.results.writing import file_name

_COLOURS = (style.BLUE, style.VERMILION, style.GREEN, style.ORANGE, style.PURPLE, style.SKY)
_MOST_TICKS = 16


def plots_of(sweep: SweepTable) -> dict[str, Callable[[], Figure]]:
    """Returns a function that draws each of a sweep's figures, by the figure's name.

    An axis's figure is split by the most influential other axis that varies at one of its values.
    """
    if not _ok(sweep):
        return {}
    objective, ranked = next(iter(sweep.objectives)), list(influences(sweep))
    plots = {"pareto": partial(pareto, sweep), "influence": partial(influence, sweep)}
    for axis in ranked:
        crossed = (other for other in ranked if other != axis and _cross(sweep, axis, other))
        name = file_name("axis_" + re.sub(r"[^\w.]+", "_", axis)[-100:])
        plots[name] = partial(against, sweep, axis, objective, next(crossed, None))
    return dict(plots)


def influences(sweep: SweepTable) -> dict[str, float]:
    """Returns the share of the first objective's variance that each axis explains alone.

    The largest share comes first.
    """
    objective, rows = next(iter(sweep.objectives)), _ok(sweep)
    rows = [row for row in rows if np.isfinite(row[objective])]
    variance = pvariance([row[objective] for row in rows]) if rows else 0
    shares = {}
    for axis in sweep.axes:
        means = {k: fmean(row[objective] for row in g) for k, g in _grouped(rows, axis).items()}
        explained = [means[str(row[axis])] for row in rows]
        shares[axis] = pvariance(explained) / variance if variance else 0
    return dict(sorted(shares.items(), key=lambda each: -each[1]))


def influence(sweep: SweepTable) -> Figure:
    shares, objective = influences(sweep), next(iter(sweep.objectives))
    figure = new_figure(1.3 + 0.3 * len(shares), f"Each axis's influence on {objective}")
    axes = figure.subplots()
    bars = axes.barh(range(len(shares)), list(shares.values()), 0.7, color=style.BLUE)
    axes.bar_label(bars, [f"{share:.0%}" for share in shares.values()], padding=3)
    axes.set(xlabel="Share of the variance that it explains alone", xlim=(0, 1.08))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    label_rows(axes, list(shares), 32)
    return figure


def pareto(sweep: SweepTable) -> Figure:
    """Returns a figure of the Pareto front of the first two objectives.

    A lone objective is set against energy or, if it is energy, against time.
    """
    fallbacks = {n: "min" for n in ("energy_uj", "time_ns") if n not in sweep.objectives}
    pair: dict[str, Any] = dict([*sweep.objectives.items(), *fallbacks.items()][:2])
    rows, (y, x) = _ok(sweep), pair
    (x_label, x_unit), (y_label, y_unit) = _scale(rows, x), _scale(rows, y)
    figure = new_figure(4.2, "Pareto front")
    axes = figure.subplots()
    for some, looks in (
        (rows, {"color": style.GREY, "linestyle": "", "markersize": 4, "label": "All points"}),
        (pareto_front(rows, pair), {"color": style.BLUE, "label": "Not beaten in both"}),
    ):
        points = [row[x] / x_unit for row in some], [row[y] / y_unit for row in some]
        axes.plot(*points, marker="o", drawstyle="steps-pre", **looks)
    axes.set(xlabel=x_label, ylabel=y_label)
    if x.endswith("bytes"):
        axes.xaxis.set_major_formatter(EngFormatter())
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def against(sweep: SweepTable, x: str, y: str, by: str | None) -> Figure:
    """Returns a figure of the best `y` at each `x`.

    It has a line for each value of `by` or, if there are many values, is a heat map.
    """
    columns = [*sweep.axes, *COLUMNS]
    for name in (x, y, by or x):
        if name not in columns:
            raise InputError(f"the sweep has no column '{name}'", suggest(name, columns))
    rows = [row for row in _ok(sweep) if isinstance(row[y], int | float)]
    if not rows:
        raise InputError(f"no point has a number for '{y}'", "use time_ns")
    best = max if sweep.objectives.get(y) == "max" else min
    (label, unit), ticks = _scale(rows, y), list(_grouped(rows, x))
    series = {}
    for name, group in (_grouped(rows, by) if by else {"": rows}).items():
        at = {tick: best(row[y] for row in some) for tick, some in _grouped(group, x).items()}
        series[name] = [at.get(tick, np.nan) / unit for tick in ticks]
    cells = len({(str(row[x]), str(row[by or x])) for row in rows})
    title = f"{y} by {x}"
    if cells < len(rows):
        title += ", at the best of the other axes"
    figure = new_figure(4, title)
    axes = figure.subplots()
    if len(series) > len(_COLOURS):
        image = axes.imshow(list(series.values()), style.SCALE, aspect="auto")
        figure.colorbar(image, label=label)
        label_rows(axes, list(series), _MOST_TICKS)
        axes.set_ylabel(str(by))
    else:
        _lines(axes, series, label, by)
    shown = range(0, len(ticks), ceil_div(len(ticks), _MOST_TICKS))
    axes.set_xticks(shown, [short(ticks[tick]) for tick in shown])
    axes.set_xlabel(x)
    return figure


def _lines(axes: Axes, series: dict[str, list[float]], label: str, by: str | None) -> None:
    for (name, values), colour, marker in zip(series.items(), _COLOURS, "os^Dv*", strict=False):
        axes.plot(values, color=colour, marker=marker, label=short(name))
    axes.set(ylabel=label, ylim=(0, 1.08 * axes.get_ylim()[1]))
    axes.grid(alpha=0.3)
    if by:
        axes.legend(title=by, title_fontsize=8)


def _ok(sweep: SweepTable) -> list[Row]:
    return [row for row in sweep.rows if costs(row, sweep.objectives)]


def _grouped(rows: list[Row], column: str) -> dict[str, list[Row]]:
    if all(isinstance(row[column], int | float) for row in rows):
        rows = sorted(rows, key=lambda row: row[column])
    groups = defaultdict(list)
    for row in rows:
        groups[str(row[column])].append(row)
    return groups


def _cross(sweep: SweepTable, axis: str, other: str) -> bool:
    """Tells whether the axis `other` varies at any one value of `axis`."""
    return any(len(_grouped(rows, other)) > 1 for rows in _grouped(sweep.rows, axis).values())


def _scale(rows: list[Row], column: str) -> tuple[str, float]:
    if column != "time_ns":
        return column, 1
    unit, unit_ns = time_unit(max(row[column] for row in rows))
    return f"Time ({unit})", unit_ns
