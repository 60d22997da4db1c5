"""Ops, cores, the NoC and DRAM over one time axis."""

from collections import defaultdict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from shardsim.report.plots.style import (
    ENGINES,
    GREEN,
    GREY,
    VERMILION,
    label_rows,
    new_figure,
    time_edges,
)
from shardsim.report.summary import listed_ops, title
from shardsim.report.units import duration, time_unit
from shardsim.results.fields import GIVEN, VIEW, WORK, Report

_MOST_OP_LABELS = 40


def utilization(report: Report) -> Figure:
    """Draws when each op ran, above how busy the cores, the links and DRAM were."""
    timeline = report.timeline
    edges, time_label = time_edges(report)
    ops_height = 0.25 + 0.17 * min(len(listed_ops(report)), _MOST_OP_LABELS)
    figure = new_figure(6 + ops_height, f"{title(report)}: {duration(report.time_ns)}")
    ops, cores, noc, dram = figure.subplots(
        4, sharex=True, height_ratios=[ops_height, 1.6, 1.6, 1.6]
    )
    _op_bars(ops, report)

    idle = np.zeros(len(edges) - 1)
    for kind, colour in ENGINES.items():
        series = [
            sum((np.array(shares.get(activity, 0)) for activity in WORK), idle)
            for name, shares in timeline.cores.items()
            if report.cores[name].kind == kind
        ]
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
    dram.set_xlabel(time_label)
    return figure


def _op_bars(axes: Axes, report: Report) -> None:
    """Draws a row for each op, with a bar for each of its rounds."""
    listed, unit_ns = listed_ops(report), time_unit(report.time_ns)[1]
    bars = defaultdict(list)
    for name, op in report.ops.items():
        start_ns = op.start_cycle * 1000 / report.hardware["clock_mhz"]
        bars[op.repeat or name].append((start_ns / unit_ns, op.time_ns / unit_ns))
    for row, (name, op) in enumerate(listed.items()):
        is_aside = op.inserted or op.bottleneck in (GIVEN, VIEW)
        colour = GREY if is_aside else ENGINES[op.engine]
        # The edge keeps a short op visible in a long run.
        axes.broken_barh(bars[name], (row - 0.35, 0.7), color=colour, linewidth=0.6)
    label_rows(axes, list(listed), _MOST_OP_LABELS)


def _band(
    axes: Axes, edges: ArrayLike, mean: ArrayLike, peak: ArrayLike, colour: str, *labels: str
) -> None:
    """Draws the mean as a filled area and the peak as a line, with `labels` in that order."""
    axes.stairs(mean, edges, fill=True, color=colour, alpha=0.45, label=labels[0])
    axes.stairs(peak, edges, baseline=None, color=colour, label=labels[1])
