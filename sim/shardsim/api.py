"""The public `simulate`, which joins loading, planning, simulation and the result."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

from shardsim.hardware.loading import HardwareSource
from shardsim.planning.passes import prepare
from shardsim.report.result import Result
from shardsim.simulation.run import execute
from shardsim.workload.loading import WorkloadSource


def simulate(
    workload: WorkloadSource,
    hardware: HardwareSource | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    tensors: Mapping[str, ArrayLike] | None = None,
    timing_only: bool = False,
    trace: bool = False,
    replay: bool = True,
) -> Result:
    """Runs a workload, and writes nothing.

    `workload` and `hardware` are each a path, a shipped name, a dict or a loaded object.
    `overrides` sets dotted keys, as `--set` does. `tensors` gives inputs' values by name.
    `timing_only` skips the values, and gives the same cycles. `trace` records one for Perfetto.
    With `replay=False`, every op is simulated on every chip, even where it equals an earlier one.
    """
    graph = prepare(workload, hardware, overrides, tensors)
    return Result(*execute(graph, timing_only=timing_only, trace=trace, replay=replay))
