"""The chip from above: how busy each core and each link of each network was."""

from collections import defaultdict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection, PatchCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle
from matplotlib.ticker import MaxNLocator, PercentFormatter

from shardsim.report.plots import style
from shardsim.report.plots.style import new_figure
from shardsim.results.fields import Report

Node = tuple[int, int]
Segment = list[tuple[float, float]]

_STEPS = {"east": (1, 0), "south": (0, 1), "west": (-1, 0), "north": (0, -1)}
_PORT_STEPS = {"inject": (-0.42, -0.42), "eject": (0.42, 0.42)}
_HALF = 0.24  # half the side of a core's square


def floor_plan(report: Report) -> Figure:
    """Draws a panel for each NoC, and one for the links between chips if there are any."""
    chips, networks = report.hardware["chips"], report.hardware["noc"]["networks"]
    columns, rows = report.hardware["floor_plan"]["size"]
    height = 1.9 + min(8.4 / networks * (rows + 1) / (columns + 1), 5.5)
    between_chips = [link for link in report.links.values() if link.network is None]
    title = "How busy cores and links were"
    if chips > 1:
        title += f", on the busiest of {chips} chips"
    mosaic = [[f"noc{network}" for network in range(networks)]]
    height_ratios = [height - 1.9]
    if between_chips:
        mosaic.append(["chips"] * networks)
        height_ratios.append(1)
        height += 2.4
    figure = new_figure(height, title)
    panels = figure.subplot_mosaic(mosaic, height_ratios=height_ratios)  # type: ignore[arg-type]
    busiest = max((link.utilization for link in report.links.values()), default=0)
    links = ScalarMappable(Normalize(0, busiest or 1), style.SCALE)
    cores = ScalarMappable(Normalize(0, 1), "Blues")
    for network in range(networks):
        axes = panels[f"noc{network}"]
        _links(axes, report, network, links)
        _nodes(axes, report, cores)
        axes.set(xlim=(-1, columns), ylim=(rows, -1), aspect="equal", title=f"NoC {network}")
        axes.set(xlabel="Node x", ylabel="Node y")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True, prune="both"))
    if between_chips:
        directions = sorted({link.direction for link in between_chips})
        busy = np.zeros((len(directions), chips))
        for link in between_chips:
            busy[directions.index(link.direction), link.chip] = link.utilization
        panels["chips"].imshow(
            busy,
            links.cmap,
            vmin=0,
            vmax=links.get_clim()[1],
            aspect="auto",
            interpolation="nearest",
        )
        panels["chips"].set(xlabel="Chip", title="Links between chips")
        panels["chips"].set_yticks(range(len(directions)), directions)
        panels["chips"].xaxis.set_major_locator(MaxNLocator(integer=True))
    labels = (
        "Core busy (squares: dense; circles: sparse; D: DRAM port)",
        "Link busy (diagonals: out of and into a node)",
    )
    for scale, label in zip((cores, links), labels, strict=True):
        figure.colorbar(
            scale,
            ax=list(panels.values()),
            label=label,
            location="bottom",
            shrink=0.55,
            aspect=45,
            pad=0.01,
            format=PercentFormatter(1),
        )
    return figure


def _links(axes: Axes, report: Report, network: int, scale: ScalarMappable) -> None:
    """Draws one NoC's links, each coloured by its highest utilization on any chip."""
    columns, rows = report.hardware["floor_plan"]["size"]
    busy: dict[tuple[Node, str], float] = defaultdict(float)
    for link in report.links.values():
        if link.network == network and link.node and link.direction in _STEPS | _PORT_STEPS:
            busy[link.node, link.direction] = max(busy[link.node, link.direction], link.utilization)
    # A mesh has links both ways, each of which keeps to its own side.
    side = 0.1 if report.hardware["noc"]["topology"] == "mesh" else 0.0
    segments: list[tuple[float, Segment]] = []
    for ((x, y), direction), share in busy.items():
        if direction in _PORT_STEPS:
            dx, dy = _PORT_STEPS[direction]
            segments.append((share, [(x, y), (x + dx, y + dy)]))
            continue
        dx, dy = _STEPS[direction]
        starts = {(x, y), ((x + dx) % columns - dx, (y + dy) % rows - dy)}  # two, if it wraps round
        for start_x, start_y in starts:
            sx, sy = start_x - dy * side, start_y + dx * side
            segments.append((share, [(sx, sy), (sx + dx, sy + dy)]))
    segments.sort()
    grid = [[(x, 0), (x, rows - 1)] for x in range(columns)]
    grid += [[(0, y), (columns - 1, y)] for y in range(rows)]
    axes.add_collection(LineCollection(grid, colors="0.9", linewidths=0.6))
    width = min(30 / max(columns, rows), 3.2) * (0.75 if side else 1)
    shares = np.array([share for share, _ in segments])
    axes.add_collection(
        LineCollection(
            [line for _, line in segments],
            array=shares,
            cmap=scale.cmap,
            norm=scale.norm,
            linewidths=width,
        )
    )


def _nodes(axes: Axes, report: Report, scale: ScalarMappable) -> None:
    """Draws the cores, each coloured by its highest utilization on any chip, and DRAM's ports."""
    busy: dict[tuple[Node, str], float] = defaultdict(float)
    for core in report.cores.values():
        busy[core.node, core.kind] = max(busy[core.node, core.kind], core.utilization)
    shapes = [
        Circle((x, y), 1.3 * _HALF)
        if kind == "sparse"
        else Rectangle((x - _HALF, y - _HALF), 2 * _HALF, 2 * _HALF)
        for (x, y), kind in busy
    ]
    colours = scale.to_rgba(np.array(list(busy.values())))
    axes.add_collection(
        PatchCollection(shapes, facecolors=colours, edgecolors="0.3", linewidths=0.5, zorder=3)
    )
    ports = {
        tuple(port) for site in report.hardware["floor_plan"]["channels"] for port in site["ports"]
    }
    box = {"boxstyle": "square,pad=0.12", "facecolor": "white", "edgecolor": style.VERMILION}
    for x, y in ports:
        axes.text(x, y, "D", ha="center", va="center", fontsize=6, bbox=box, in_layout=False)
