"""DRAM's bandwidth, and the memory in use, over time."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from shardsim.report.plots import style
from shardsim.report.plots.style import label_rows, new_figure, time_edges
from shardsim.report.units import size
from shardsim.results.fields import Report


def dram(report: Report) -> Figure:
    """Draws each DRAM channel's bandwidth over time, and its row-hit rate."""
    names = list(report.timeline.channels)
    edges, time_label = time_edges(report)
    peak = report.hardware["dram"]["channel_gb_per_s"]
    figure = new_figure(1.8 + min(0.2 * len(names), 4.5), "Bandwidth of each DRAM channel")
    over_time, hits = figure.subplots(1, 2, sharey=True, width_ratios=[5, 1])
    rates = peak * np.array(list(report.timeline.channels.values()))
    extent = (0, edges[1] * rates.shape[1], len(names) - 0.5, -0.5)
    image = over_time.imshow(
        rates, style.SCALE, aspect="auto", interpolation="nearest", vmin=0, vmax=peak, extent=extent
    )
    figure.colorbar(image, ax=over_time, label=f"GB/s, of a peak of {peak:g}", pad=0.01)
    over_time.set(xlabel=time_label, xlim=(0, edges[-1]))
    hit_rates = [report.channels[name].row_hit_rate or 0 for name in names]
    hits.stairs(
        hit_rates,
        np.arange(len(names) + 1) - 0.5,
        orientation="horizontal",
        fill=True,
        color=style.SKY,
    )
    hits.hlines(np.arange(len(names) - 1) + 0.5, 0, 1, "white", linewidth=min(40 / len(names), 3))
    hits.set(xlabel="Row-hit rate", xlim=(0, 1))
    hits.xaxis.set_major_formatter(PercentFormatter(1))
    label_rows(over_time, names, 24)
    return figure


def memory(report: Report) -> Figure:
    """Draws the bytes in use over time, in the fullest core's L1 and in one chip's DRAM."""
    edges, time_label = time_edges(report)
    figure = new_figure(2.9, "Memory in use")
    panels = (
        ("l1", "L1 of the fullest core", style.BLUE),
        ("dram", "DRAM of one chip", style.VERMILION),
    )
    for axes, (buffer, label, colour) in zip(figure.subplots(1, 2), panels, strict=True):
        peak, capacity = report.memory[f"peak_{buffer}_bytes"], report.memory[f"{buffer}_bytes"]
        axes.stairs(report.timeline[f"{buffer}_bytes"], edges, fill=True, color=colour, alpha=0.6)
        axes.set(xlabel=time_label, xlim=(0, edges[-1]), ylim=(0, 1.1 * peak or capacity))
        axes.set_title(f"{label}: at most {size(peak)} of {size(capacity)}")
        axes.yaxis.set_major_formatter(EngFormatter("B"))
    return figure
