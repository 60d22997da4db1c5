"""A run as one HTML page, with its pictures inside it and no scripts."""

import base64
from typing import Any

import jinja2
import yaml

from shardsim.report import summary, units
from shardsim.report.plots import PLOTS
from shardsim.report.plots.activity import tables
from shardsim.results.records import Report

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
    "share": "{:.0%}".format,
    "error": summary.describe_error,
    "settings": summary.describe_settings,
    "base64": lambda content: base64.b64encode(content).decode(),
    "yaml": lambda data: yaml.safe_dump(
        data, sort_keys=False, default_flow_style=None, allow_unicode=True, width=110
    ),
}


def page(report: Report, pictures: dict[str, bytes]) -> str:
    return _TEMPLATES.get_template("page.html").render(_context(report, pictures))


def fragment(report: Report, pictures: dict[str, bytes]) -> str:
    """The headline, the ops and some pictures, to go inside a notebook."""
    return _TEMPLATES.get_template("overview.html").render(_context(report, pictures))


def _context(report: Report, pictures: dict[str, bytes]) -> dict[str, Any]:
    longest = max(report.ops, key=lambda name: report.ops[name].cycles)
    shown = {"title": summary.title(report), "longest": longest, "tables": tables(report)}
    return shown | {"report": report, "pictures": pictures, "plots": PLOTS}
