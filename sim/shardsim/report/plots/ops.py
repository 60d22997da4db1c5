"""Figures with one mark for each op."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from shardsim.report.plots import style
from shardsim.report.plots.style import ENGINES, label_rows, new_figure, short
from shardsim.report.summary import describe_error
from shardsim.results.fields import NumericError, OpResult, Report, ops_as_written

_MOST_NAMED_POINTS = 8
_PLAIN = FuncFormatter(lambda value, _: f"{value:g}")


def on_roofline(report: Report) -> dict[str, OpResult]:
    """Returns the ops that a roofline can show: those with FLOPs, time and DRAM traffic."""
    return {
        name: op
        for name, op in ops_as_written(report).items()
        if op.flops and op.time_ns and op.dram_read_bytes + op.dram_write_bytes
    }


def roofline(report: Report) -> Figure:
    """Draws each op's FLOP rate against its FLOPs for each byte, under its engine's roof."""
    ops, chip = on_roofline(report), report.hardware
    points = {
        name: (op.flops / (op.dram_read_bytes + op.dram_write_bytes), op.flops / op.time_ns / 1000)
        for name, op in ops.items()
    }
    dense, sparse = chip["dense_cores"], chip["sparse_cores"]
    flops_per_us = {
        "dense": 2 * np.prod(dense["grid"]) * dense["macs_per_cycle"] * chip["clock_mhz"],
        "sparse": sparse["count"]
        * sparse["subcores"]
        * sparse["lanes"]
        * sparse.get("clock_mhz", chip["clock_mhz"]),
    }
    tb_per_s = chip["chips"] * chip["dram"]["channels"] * chip["dram"]["channel_gb_per_s"] / 1000
    figure = new_figure(4.2, f"Roofline, at DRAM's {1000 * tb_per_s:,.0f} GB/s")
    axes = figure.subplots()
    for engine in dict.fromkeys(op.engine for op in ops.values()):
        roof = chip["chips"] * flops_per_us[engine] / 1e6
        x, y = np.array([points[name] for name, op in ops.items() if op.engine == engine]).T
        ridge = roof / tb_per_s
        corners = np.array([min(*x, ridge / 30) / 4, ridge, max(*x, ridge * 2) * 4])
        label = f"{engine.title()} cores: {roof:,.4g} TFLOP/s"
        if engine == "dense":
            label += " in one pass"
        axes.plot(corners, np.minimum(corners * tb_per_s, roof), color=ENGINES[engine], label=label)
        axes.scatter(x, y, color=ENGINES[engine], edgecolors="white", zorder=3)
    # The longest ops get names, except where a name would overlap an earlier one.
    named: list[tuple[float, float]] = []
    for name in sorted(ops, key=lambda name: -ops[name].time_ns)[:_MOST_NAMED_POINTS]:
        if all(np.abs(np.log10(np.divide(points[name], other))).max() > 0.12 for other in named):
            named.append(points[name])
            axes.annotate(
                short(name), points[name], (5, -9), textcoords="offset points", fontsize=8
            )
    axes.set(
        xscale="log", yscale="log", xlabel="FLOP for each byte of DRAM traffic", ylabel="TFLOP/s"
    )
    for axis in (axes.xaxis, axes.yaxis):
        axis.set(major_formatter=_PLAIN, minor_formatter=NullFormatter())
    axes.grid(alpha=0.3)
    axes.legend(loc="upper left")
    return figure


def errors(report: Report) -> dict[str, NumericError]:
    """Returns the numeric error of each op that has one computed."""
    return {name: op.error for name, op in ops_as_written(report).items() if op.error}


def error(report: Report) -> Figure:
    """Draws a bar for each op's relative error, on a log scale."""
    by_op = {name: each.relative or 0 for name, each in errors(report).items()}
    labels = [describe_error(each) for each in errors(report).values()]
    figure = new_figure(1.4 + min(0.2 * len(by_op), 6), "Numeric error against float64")
    axes = figure.subplots()
    floor = min(filter(None, by_op.values()), default=1e-7) / 10
    bars = axes.barh(
        range(len(by_op)),
        [max(value - floor, 0) for value in by_op.values()],
        0.7,
        floor,
        color=style.BLUE,
    )
    if len(by_op) <= 32:
        axes.bar_label(
            bars, ["exact" if text == "0" else text for text in labels], padding=3, fontsize=8
        )
    axes.set(
        xscale="log",
        xlim=(floor, max(*by_op.values(), 100 * floor) * 5),
        xlabel="Relative L2 error",
    )
    axes.xaxis.set(major_formatter=_PLAIN, minor_formatter=NullFormatter())
    label_rows(axes, list(by_op), 32)
    return figure
