"""The colours, settings and helpers that every figure shares."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from shardsim.config.integers import ceil_div
from shardsim.report.units import time_unit
from shardsim.results.fields import Report

# Okabe and Ito's palette, which colour-blind readers can tell apart, and a scale to go with it.
BLUE, SKY, GREEN, YELLOW = "#0072B2", "#56B4E9", "#009E73", "#F0E442"
ORANGE, VERMILION, PURPLE, GREY = "#E69F00", "#D55E00", "#CC79A7", "#999999"
SCALE = "cividis_r"
ENGINES = {"dense": BLUE, "sparse": ORANGE}

# Users' names are text, so a dollar sign must not start mathematics.
SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "font.size": 9.5,
    "pdf.fonttype": 42,  # publishers refuse Type 3
}

_LONGEST_LABEL = 28


def as_bytes(figure: Figure, file_format: str) -> bytes:
    """Returns the figure as the content of a file in `file_format`, such as png."""
    file = io.BytesIO()
    with matplotlib.rc_context(SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # drawn as a box, as documented
        figure.savefig(file, format=file_format)
    return file.getvalue()


def new_figure(height_inches: float, title: str) -> Figure:
    figure = Figure(figsize=(9, height_inches), dpi=120, layout="constrained")
    figure.suptitle(title)
    return figure


def time_edges(report: Report) -> tuple[NDArray[np.float64], str]:
    """Returns the edges of the timeline's bins, and the label of an axis in their unit."""
    unit, unit_ns = time_unit(report.time_ns)
    edges_ns = np.arange(len(report.timeline.noc_mean) + 1.0) * report.timeline.bin_ns
    return np.minimum(edges_ns, max(report.time_ns, 1)) / unit_ns, f"Time ({unit})"


def short(name: str) -> str:
    """Returns the name, with its middle cut out if it is too long for a label."""
    half = _LONGEST_LABEL // 2
    return name if len(name) <= _LONGEST_LABEL else f"{name[:half]}…{name[-half:]}"


def label_rows(axes: Axes, names: Sequence[str], most: int) -> None:
    """Names rows from the top down, skipping some if there are more than `most`."""
    rows = range(0, len(names), ceil_div(len(names), most))
    axes.set_yticks(rows, [short(names[row]) for row in rows], fontsize=8)
    axes.set_ylim(len(names) - 0.5, -0.5)
