"""Figures drawn from a report, without simulating again."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from shardsim.config.errors import InputError, suggest
from shardsim.report.units import duration, time_unit
from shardsim.results.records import Report

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, VERMILION, GREY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#999999"

_MOST_OP_LABELS = 40


def draw(report: Report, kind: str) -> Figure:
    if kind not in KINDS:
        raise InputError(f"there is no plot called '{kind}'", suggest(kind, KINDS))
    return KINDS[kind](report)


def utilization(report: Report) -> Figure:
    """Ops, cores, the NoC and DRAM over one time axis."""
    timeline, (unit, unit_ns) = report.timeline, time_unit(report.time_ns)
    edges = np.arange(len(timeline.noc_mean) + 1) * timeline.bin_ns
    edges = np.minimum(edges, max(report.time_ns, 1)) / unit_ns
    ops_height = 0.25 + 0.17 * min(len(report.ops), _MOST_OP_LABELS)
    figure = Figure(figsize=(9, 6 + ops_height), dpi=120, layout="constrained")
    ops, cores, noc, dram = figure.subplots(
        4, sharex=True, height_ratios=[ops_height, 1.6, 1.6, 1.6]
    )
    title = f"{report.name} on {report.hardware['name']}: {duration(report.time_ns)}"
    figure.suptitle(title, parse_math=False)
    _op_bars(ops, report, unit_ns)

    for kind, colour in (("dense", BLUE), ("sparse", ORANGE)):
        series = [busy for name, busy in timeline.cores.items() if report.cores[name].kind == kind]
        if series:
            mean = f"mean of {len(series)} {kind} cores used"
            _band(
                cores,
                edges,
                np.mean(series, 0),
                np.max(series, 0),
                colour,
                mean,
                f"busiest {kind} core",
            )
    _band(
        noc,
        edges,
        timeline.noc_mean,
        timeline.noc_peak,
        GREEN,
        "mean of links used",
        "busiest link",
    )
    channels = list(timeline.channels.values())
    mean = f"mean of {len(channels)} channels"
    _band(
        dram, edges, np.mean(channels, 0), np.max(channels, 0), VERMILION, mean, "busiest channel"
    )

    for axes, label in ((cores, "Cores busy"), (noc, "Links busy"), (dram, "DRAM bus busy")):
        axes.set(ylabel=label, ylim=(0, 1.03), xlim=(0, edges[-1]))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(axis="y", alpha=0.3)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(
                loc="lower left", bbox_to_anchor=(0, 0.98), ncols=4, frameon=False, fontsize=8
            )
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    dram.set_xlabel(f"Time ({unit})")
    return figure


KINDS: dict[str, Callable[[Report], Figure]] = {"utilization": utilization}


def _op_bars(axes: Axes, report: Report, unit_ns: float) -> None:
    ops, rows = report.ops.values(), range(len(report.ops))
    ns_per_cycle = 1000 / report.hardware["clock_mhz"]
    starts = [op.start_cycle * ns_per_cycle / unit_ns for op in ops]
    colours = [GREY if op.inserted else ORANGE if op.tables else BLUE for op in ops]
    axes.barh(rows, [op.time_ns / unit_ns for op in ops], left=starts, color=colours, height=0.7)
    axes.set_ylim(len(ops) - 0.4, -0.6)
    if len(ops) <= _MOST_OP_LABELS:
        labels = [name if len(name) <= 28 else f"{name[:27]}…" for name in report.ops]
        axes.set_yticks(rows, labels, fontsize=8, parse_math=False)
    else:
        axes.set_ylabel("Op, in order")


def _band(
    axes: Axes, edges: ArrayLike, mean: ArrayLike, peak: ArrayLike, colour: str, *labels: str
) -> None:
    axes.stairs(mean, edges, fill=True, color=colour, alpha=0.45, label=labels[0])
    axes.stairs(peak, edges, baseline=None, color=colour, label=labels[1])
