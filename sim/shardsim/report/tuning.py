"""What tuning found, with TT-NN's form of each program, for the terminal."""

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from shardsim.config.writing import set_flags
from shardsim.report.summary import describe_error, text_table, title
from shardsim.report.units import change, duration
from shardsim.results.records import OpResult
from shardsim.results.tuning import TuneResult

_CLASSES = {"dram_sharded": "DRAMSharded", "mcast_1d": "1D", "mcast_2d": ""}
_ARGUMENTS = {
    "grid": "compute_with_storage_grid_size",
    "per_core_m": "per_core_M",
    "per_core_n": "per_core_N",
}
_FIDELITIES = {"lofi": "LoFi", "hifi2": "HiFi2", "hifi3": "HiFi3", "hifi4": "HiFi4"}


def tuning_summary(tuning: TuneResult) -> Iterator[RenderableType]:
    before, after = tuning.before.report, tuning.after.report
    times = f"{duration(before.time_ns)} -> {duration(after.time_ns)}"
    yield Text(f"{title(before)}: {times} ({change(before.time_ns, after.time_ns)})", "bold")
    yield Text(f"{tuning.simulated} candidates simulated, and {tuning.pruned} ruled out by bounds")
    rows = [
        (name, duration(before.ops[name].time_ns), duration(op.time_ns), _outcome(op))
        for name, op in after.ops.items()
        if name in before.ops
    ]
    yield text_table(("op", "before", "after", "now bound by"), rows)
    for key, value in tuning.overrides.items():
        yield Text(set_flags({key: value}), "cyan")
    for name, op in after.ops.items():
        if op.op == "matmul" and "fidelity" in op.settings:
            yield Text(f"\n# {name!r}, at ttnn.MathFidelity.{_FIDELITIES[op.settings['fidelity']]}")
            yield Text(ttnn_config(op.settings["program"]))


def _outcome(op: OpResult) -> str:
    return op.bottleneck + (f"; relative error {describe_error(op.error)}" if op.error else "")


def ttnn_config(program: dict[str, Any]) -> str:
    arguments = {
        _ARGUMENTS.get(key, key): str(tuple(value) if key == "grid" else value)
        for key, value in program.items()
        if key != "kind"
        and (key, value) != ("num_workers_per_dram_bank", 1)  # older TT-NN lacks it
    }
    arguments["fused_activation"] = "None"
    if activation := program.get("fused_activation"):
        parts = [f"ttnn.UnaryOpType.{activation['kind'].upper()}"]
        parts += [str(float(param)) for param in activation["params"]]
        arguments["fused_activation"] = f"ttnn.UnaryWithParam({', '.join(parts)})"
    lines = "".join(f"    {name}={value},\n" for name, value in arguments.items())
    return f"ttnn.MatmulMultiCoreReuseMultiCast{_CLASSES[program['kind']]}ProgramConfig(\n{lines})"
