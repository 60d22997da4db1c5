"""What cores spent their time on, and how sparse cores shared their load."""

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from shardsim.report.plots import style
from shardsim.report.plots.style import label_rows, new_figure, time_edges
from shardsim.results.fields import Report, TableResult, ops_as_written

_ACTIVITIES = {
    "compute": ("Busy: compute", style.BLUE),
    "issue": ("Busy: issuing", style.SKY),
    "overhead": ("Busy: overhead", style.GREY),
    "dram": ("Waits for DRAM", style.VERMILION),
    "noc": ("Waits for the NoC", style.GREEN),
    "multicast": ("Waits for a multicast", style.PURPLE),
    "buffer": ("Waits for another kernel", style.YELLOW),
}
_MOST_STACKED_ROWS = 72


def timeline(report: Report) -> Figure:
    """Draws what each core did over time, and each activity's share of the whole run."""
    names = list(report.timeline.cores)
    edges, time_label = time_edges(report)
    bins = len(edges) - 1
    shares = np.array(  # [core, activity, bin]
        [
            [core.get(activity, [0.0] * bins) for activity in _ACTIVITIES]
            for core in report.timeline.cores.values()
        ]
    )
    colours = [colour for _, colour in _ACTIVITIES.values()]
    figure = new_figure(1.9 + min(0.3 * len(names), 6), "What each core did")
    over_time, in_all = figure.subplots(1, 2, sharey=True, width_ratios=[5, 1])

    if len(names) <= _MOST_STACKED_ROWS:
        cells = _stacked_cells(shares)
    else:
        idle_shares = 1 - shares.sum(axis=1, keepdims=True)
        cells = np.concatenate([shares, idle_shares], axis=1).argmax(axis=1)
        over_time.set_title("The main activity in each interval", loc="left")
    extent = (0, edges[1] * bins, len(names) - 0.5, -0.5)
    palette = ListedColormap([*colours, "white"])
    over_time.imshow(
        cells,
        palette,
        aspect="auto",
        interpolation="nearest",
        vmin=0,
        vmax=len(colours),
        extent=extent,
    )
    over_time.set(xlabel=time_label, xlim=(0, edges[-1]))

    totals = shares @ np.diff(edges) / edges[-1]
    rows = np.arange(len(names) + 1) - 0.5
    for ends, colour in reversed(list(zip(totals.cumsum(axis=1).T, colours, strict=True))):
        in_all.stairs(ends, rows, orientation="horizontal", fill=True, color=colour)
    in_all.set(xlabel="Share of the run", xlim=(0, 1))
    in_all.xaxis.set_major_formatter(PercentFormatter(1))
    label_rows(over_time, names, 34)
    seen = zip(_ACTIVITIES.values(), totals.any(axis=0), strict=True)
    patches = [Patch(color=colour, label=label) for (label, colour), is_seen in seen if is_seen]
    idle = Patch(facecolor="white", edgecolor=style.GREY, label="Idle")
    figure.legend(handles=[*patches, idle], loc="outside lower center", ncols=4)
    return figure


def _stacked_cells(shares: NDArray[np.float64]) -> NDArray[np.int64]:
    """Returns an image of activity numbers in which each core is a small stacked chart.

    A core gets several stripes, each at one level of its stack. The number after the last activity
    means idle.
    """
    cores, _, bins = shares.shape
    stripes = max(720 // cores, 10)
    # The first stripes lie above a full stack, which leaves a gap between cores.
    levels = 1 - ((np.arange(stripes) + 0.5) / stripes * 1.1 - 0.1)
    ends_below = shares.cumsum(axis=1)[:, None] <= levels[:, None, None] - 1e-9
    cells: NDArray[np.int64] = ends_below.sum(axis=2)
    return cells.reshape(-1, bins)


def tables(report: Report) -> dict[str, TableResult]:
    """Returns the result of every embedding table, labelled with its op and its name."""
    return {
        f"{op}: {name}": table
        for op, each in ops_as_written(report).items()
        for name, table in each.tables.items()
    }


def sparse(report: Report) -> Figure:
    """Draws the ids and the deduplicated rows of each sparse core, and of each table."""
    by_name = tables(report)
    figure = new_figure(2.8 + min(0.12 * len(by_name), 3), "Load on sparse cores, and ids by table")
    by_core, by_table = figure.subplots(1, 2)
    series = (
        ("ids", "Ids, as a source", style.BLUE),
        ("rows", "Rows after dedup, as an owner", style.ORANGE),
    )
    for side, (field, label, colour) in zip((-0.2, 0.2), series, strict=True):
        loads = np.sum([table[f"{field}_by_core"] for table in by_name.values()], axis=0)
        if len(loads) <= 32:
            by_core.bar(np.arange(len(loads)) + side, loads, 0.4, color=colour, label=label)
        else:
            by_core.stairs(
                loads, np.arange(len(loads) + 1) - 0.5, baseline=None, color=colour, label=label
            )
        totals = [sum(table[f"{field}_by_core"]) for table in by_name.values()]
        by_table.barh(np.arange(len(totals)) + side, totals, 0.4, color=colour)
    by_core.set(xlabel="Sparse core, over all chips", ylabel="Count", ylim=(0, None))
    by_core.xaxis.set_major_locator(MaxNLocator(integer=True))
    by_core.yaxis.set_major_formatter(EngFormatter())
    by_table.set_xlabel("Count")
    by_table.xaxis.set_major_formatter(EngFormatter())
    label_rows(by_table, list(by_name), 30)
    figure.legend(loc="outside lower center", ncols=2)
    return figure
