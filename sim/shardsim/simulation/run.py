"""Runs a planned graph, for its values and its time."""

from collections.abc import Callable

from shardsim.analysis.reporting import build_report
from shardsim.analysis.trace import MAX_SLICES, perfetto_trace
from shardsim.config.progress import Progress, no_progress
from shardsim.planning.graph import TaskGraph
from shardsim.planning.limits import check_requests
from shardsim.results.run import Outputs, Run
from shardsim.simulation.dispatch import dispatch
from shardsim.simulation.evaluation import Evaluation, evaluate
from shardsim.tensors.dtypes import Array, exported
from shardsim.tensors.values import Patched, Values

HUGE_TABLE_BYTES = 256 * 2**20


def execute(
    graph: TaskGraph,
    *,
    timing_only: bool,
    trace: bool = False,
    replay: bool = True,
    progress: Progress = no_progress,
) -> Run:
    if not replay:
        check_requests(graph, replay=False)
    evaluation = Evaluation() if timing_only else evaluate(graph, progress)
    progress("Loading the packet loop", None)
    slices_to_keep = MAX_SLICES if trace else 0
    history = dispatch(graph, replay=replay, slices_to_keep=slices_to_keep, progress=progress)
    report = build_report(graph, history, evaluation.errors)
    makers = [_makers(name, values) for name, values in evaluation.outputs.items()]
    outputs = Outputs({name: make for each in makers for name, make in each.items()})
    return Run(report, outputs, perfetto_trace(report, history) if trace else None)


def _makers(name: str, values: Values) -> dict[str, Callable[[], Array]]:
    """Returns a maker of an output's array or, for a huge table, of its changed rows."""
    if isinstance(values, Patched) and values.type.host_bytes > HUGE_TABLE_BYTES:
        return {
            f"{name}.rows": lambda: values.changed,
            f"{name}.values": lambda: exported(values.values),
        }
    return {name: lambda: exported(values.dense())}
