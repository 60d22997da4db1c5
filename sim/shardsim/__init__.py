"""A cycle-approximate simulator of chips with sparse cores, sharded DRAM and a multicast NoC.

The names in `__all__` are the public API. Every module beneath this one is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shardsim.config.errors import CapacityError, InputError, ShardsimError, SimulationError

if TYPE_CHECKING:
    from shardsim.api import simulate
    from shardsim.explore.sweeps.run import sweep
    from shardsim.explore.tuning.run import tune
    from shardsim.hardware.loading import load_hardware
    from shardsim.hardware.spec import Hardware
    from shardsim.report.result import Result, SweepResult, TuneResult, load_result
    from shardsim.workload.loading import Workload, load_workload

__all__ = [
    "CapacityError",
    "Hardware",
    "InputError",
    "Result",
    "ShardsimError",
    "SimulationError",
    "SweepResult",
    "TuneResult",
    "Workload",
    "load_hardware",
    "load_result",
    "load_workload",
    "simulate",
    "sweep",
    "tune",
]

# Imported on first use, so that `shardsim --help` is quick.
_HOMES = {
    "Hardware": "hardware.spec",
    "Result": "report.result",
    "SweepResult": "report.result",
    "TuneResult": "report.result",
    "Workload": "workload.loading",
    "load_hardware": "hardware.loading",
    "load_result": "report.result",
    "load_workload": "workload.loading",
    "simulate": "api",
    "sweep": "explore.sweeps.run",
    "tune": "explore.tuning.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'shardsim' has no attribute '{name}'")
    return getattr(import_module(f"shardsim.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
