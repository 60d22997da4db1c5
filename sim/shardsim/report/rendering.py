"""The files and figures of a run or a sweep. Matplotlib is imported only if one is drawn."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from shardsim.config.errors import InputError, suggest
from shardsim.report.tables import csv_files
from shardsim.results.fields import Report
from shardsim.results.sweep import SweepTable
from shardsim.results.writing import Writer, content_writer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PICTURE_FILES = ("report.html", "utilization.png")
SWEEP_PAGE = "sweep.html"
SWEEP_PLOTS = ("pareto.png", "influence.png", "axis_*.png")


def figure(subject: Report | SweepTable, kind: str) -> "Figure":
    if kind not in (plots := _plots(subject)):
        raise InputError(f"this report has no '{kind}' plot", suggest(kind, plots))
    return _styled(plots[kind])


def sweep_figure(sweep: SweepTable, x: str, y: str, by: str | None) -> "Figure":
    from shardsim.report.plots.sweep import against

    return _styled(partial(against, sweep, x, y, by))


def files(report: Report, *, plots: bool) -> dict[str, Writer]:
    """Returns what a run writes besides its JSON and its outputs."""
    contents = csv_files(report)
    if plots:
        from shardsim.report.page import page

        pictures = _pictures(report)
        drawn = page(report, pictures).encode(), pictures["utilization"]
        contents |= dict(zip(PICTURE_FILES, drawn, strict=True))
    return {name: content_writer(content) for name, content in contents.items()}


def sweep_files(sweep: SweepTable) -> dict[str, Writer]:
    from shardsim.report.page import sweep_page

    pictures = _pictures(sweep)
    contents = {f"{kind}.png": picture for kind, picture in pictures.items()}
    contents[SWEEP_PAGE] = sweep_page(sweep, pictures).encode()
    return {name: content_writer(content) for name, content in contents.items()}


def plot_files(
    subject: Report | SweepTable, kinds: Sequence[str] | None, file_format: str
) -> dict[str, Writer]:
    pictures = _pictures(subject, kinds, file_format)
    return {f"{kind}.{file_format}": content_writer(each) for kind, each in pictures.items()}


def notebook_html(report: Report) -> str:
    from shardsim.report.page import fragment

    return fragment(report, _pictures(report, ["utilization"]))


def _plots(subject: Report | SweepTable) -> dict[str, Callable[[], "Figure"]]:
    from shardsim.report.plots import PLOTS, sweep

    if isinstance(subject, SweepTable):
        return sweep.plots_of(subject)
    return {kind: partial(p.draw, subject) for kind, p in PLOTS.items() if p.applies(subject)}


def _styled(draw: Callable[[], "Figure"]) -> "Figure":
    import matplotlib

    from shardsim.report.plots import style

    with matplotlib.rc_context(style.SETTINGS):
        return draw()


def _pictures(
    subject: Report | SweepTable, kinds: Sequence[str] | None = None, file_format: str = "png"
) -> dict[str, bytes]:
    from shardsim.report.plots.style import as_bytes

    return {kind: as_bytes(figure(subject, kind), file_format) for kind in kinds or _plots(subject)}
