"""Figures drawn from a report, without simulating again."""

from collections.abc import Callable
from dataclasses import dataclass

from matplotlib.figure import Figure

from shardsim.report.plots import activity, floor_plan, ops, storage
from shardsim.report.plots.utilization import utilization
from shardsim.results.fields import Report


@dataclass(frozen=True)
class Plot:
    """One kind of figure. It is drawn only for a report of which `applies` is true."""

    heading: str
    draw: Callable[[Report], Figure]
    applies: Callable[[Report], object] = lambda report: True


PLOTS = {
    "utilization": Plot("Utilization over time", utilization),
    "timeline": Plot("What each core did", activity.timeline, lambda report: report.timeline.cores),
    "floor_plan": Plot("Cores and links", floor_plan.floor_plan),
    "dram": Plot("DRAM channels", storage.dram),
    "roofline": Plot("Roofline", ops.roofline, ops.on_roofline),
    "memory": Plot("Memory use", storage.memory, lambda report: report.tensors),
    "sparse": Plot("Sparse cores and ids", activity.sparse, activity.tables),
    "error": Plot("Numeric error", ops.error, ops.errors),
}
