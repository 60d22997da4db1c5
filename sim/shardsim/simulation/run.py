"""From a workload to a result."""

from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import ArrayLike

from shardsim.config.errors import InputError, suggest
from shardsim.hardware.loading import HardwareSource
from shardsim.results.result import Outputs, Result
from shardsim.simulation.agenda import Agenda, Progress
from shardsim.simulation.evaluation import Evaluation, evaluate
from shardsim.simulation.planner import plan_workload
from shardsim.simulation.workload import WorkloadSource, resolve
from shardsim.tensors.dtypes import Array, exported
from shardsim.tensors.values import Patched, Values

HUGE_TABLE_BYTES = 256 * 2**20


def simulate(
    workload: WorkloadSource,
    hardware: HardwareSource | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    tensors: Mapping[str, ArrayLike] | None = None,
    timing_only: bool = False,
    trace: bool = False,
) -> Result:
    """Runs a workload, and writes nothing.

    `workload` and `hardware` are each a path, a shipped name, a dict or a loaded object.
    `overrides` sets dotted keys, as `--set` does. `tensors` gives inputs' values by name.
    `timing_only` skips the values, and gives the same cycles. `trace` records one for Perfetto.
    """
    return execute(
        prepare(workload, hardware, overrides, tensors), timing_only=timing_only, trace=trace
    )


def prepare(
    source: WorkloadSource,
    hardware: HardwareSource | None = None,
    overrides: Mapping[str, Any] | None = None,
    tensors: Mapping[str, ArrayLike] | None = None,
) -> Agenda:
    """Loads and plans, which is where nearly all bad input is refused."""
    workload = resolve(source, hardware, overrides or {}, list(tensors or ()))
    declared = workload.document.data.get("tensors") or {}
    read = {name for op in workload.ops.values() for name in op.operands().values()}
    for name in tensors or ():
        if name not in read and name not in declared:
            raise InputError("no op reads it", suggest(name, declared), ("tensors", name))
    return plan_workload(workload, tensors or {})


def execute(
    agenda: Agenda,
    *,
    timing_only: bool,
    trace: bool = False,
    progress: Progress = lambda doing, done: None,
) -> Result:
    evaluation = Evaluation() if timing_only else evaluate(agenda, progress)
    progress("Loading the packet loop", None)
    # These import Numba, which loading and checking a workload do without.
    from shardsim.simulation.reporting import build_report
    from shardsim.simulation.timing import Timing
    from shardsim.simulation.trace import MAX_SLICES, perfetto_trace

    timing = Timing(agenda, progress, MAX_SLICES * trace)
    report = build_report(agenda, timing, evaluation.errors)
    makers = [_makers(name, values) for name, values in evaluation.outputs.items()]
    outputs = Outputs({name: make for each in makers for name, make in each.items()})
    return Result(report, outputs, perfetto_trace(report, timing) if trace else None)


def _makers(name: str, values: Values) -> dict[str, Callable[[], Array]]:
    """An output's arrays: itself or, for a huge table, its changed rows."""
    if isinstance(values, Patched) and values.type.host_bytes > HUGE_TABLE_BYTES:
        return {
            f"{name}.rows": lambda: values.changed,
            f"{name}.values": lambda: exported(values.values),
        }
    return {name: lambda: exported(values.dense())}
