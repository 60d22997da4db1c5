"""A run or a sweep as one HTML page, with its pictures inside it and no scripts."""

import base64
from typing import Any

import jinja2

from shardsim.config.writing import yaml_text
from shardsim.report import summary, units
from shardsim.report.plots import PLOTS
from shardsim.report.plots.activity import tables
from shardsim.report.sweep import headline
from shardsim.results.fields import Report, longest_first
from shardsim.results.sweep import SweepTable

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("shardsim.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "duration": units.duration,
    "size": units.size,
    "energy": units.energy,
    "count": "{:,}".format,
    "change": units.change,
    "share": "{:.0%}".format,
    "error": summary.describe_error,
    "settings": summary.describe_settings,
    "base64": lambda content: base64.b64encode(content).decode(),
    "yaml": yaml_text,
}


def page(report: Report, pictures: dict[str, bytes]) -> str:
    return _TEMPLATES.get_template("page.html").render(_context(report, pictures))


def fragment(report: Report, pictures: dict[str, bytes]) -> str:
    """Returns the headline, the ops and some pictures, to go inside a notebook."""
    return _TEMPLATES.get_template("overview.html").render(_context(report, pictures))


def sweep_page(sweep: SweepTable, pictures: dict[str, bytes]) -> str:
    commands = {id(row): command for row, command in zip(sweep.rows, sweep.commands, strict=True)}
    return _TEMPLATES.get_template("sweep.html").render(
        sweep=sweep,
        headline=headline(sweep),
        columns=list(dict.fromkeys([*sweep.axes, *sweep.objectives, "time_ns"])),
        front=[(row, commands[id(row)]) for row in sweep.pareto],
        points=zip(sweep.rows, sweep.commands, strict=True),
        pictures=pictures,
        figure=units.figure,
    )


def _context(report: Report, pictures: dict[str, bytes]) -> dict[str, Any]:
    ops = summary.listed_ops(report)
    return {
        "report": report,
        "title": summary.title(report),
        "ops": ops,
        "longest": longest_first(ops)[0],
        "tables": tables(report),
        "accounts": list(summary.accounts(report)),
        "pictures": pictures,
        "plots": PLOTS,
    }
