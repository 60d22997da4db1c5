"""The files and figures of a report. Matplotlib is imported only if one is drawn."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, BinaryIO

from shardsim.config.errors import InputError, suggest
from shardsim.report.tables import csv_files
from shardsim.results.records import Report
from shardsim.results.writing import Writer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PICTURE_FILES = ("report.html", "utilization.png")


def figure(report: Report, kind: str) -> "Figure":
    import matplotlib

    from shardsim.report.plots import PLOTS, style

    if kind not in (kinds := _kinds(report)):
        raise InputError(f"this report has no '{kind}' plot", suggest(kind, kinds))
    with matplotlib.rc_context(style.SETTINGS):
        return PLOTS[kind].draw(report)


def files(report: Report, *, plots: bool) -> dict[str, Writer]:
    """What a run writes besides its JSON and its outputs."""
    contents = csv_files(report)
    if plots:
        from shardsim.report.page import page

        pictures = {kind: _picture(report, kind, "png") for kind in _kinds(report)}
        drawn = page(report, pictures).encode(), pictures["utilization"]
        contents |= dict(zip(PICTURE_FILES, drawn, strict=True))
    return {name: partial(_write, content) for name, content in contents.items()}


def plot_files(report: Report, kinds: Sequence[str] | None, file_format: str) -> dict[str, Writer]:
    pictures = {kind: _picture(report, kind, file_format) for kind in kinds or _kinds(report)}
    return {f"{kind}.{file_format}": partial(_write, each) for kind, each in pictures.items()}


def notebook_html(report: Report) -> str:
    from shardsim.report.page import fragment

    return fragment(report, {"utilization": _picture(report, "utilization", "png")})


def _kinds(report: Report) -> list[str]:
    from shardsim.report.plots import PLOTS

    return [kind for kind, plot in PLOTS.items() if plot.applies(report)]


def _picture(report: Report, kind: str, file_format: str) -> bytes:
    from shardsim.report.plots.style import as_bytes

    return as_bytes(figure(report, kind), file_format)


def _write(content: bytes, file: BinaryIO) -> None:
    file.write(content)
