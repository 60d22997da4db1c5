"""Writes each planned matmul as Python for TT-NN."""

from typing import Any

from shardsim.planning.graph import TaskGraph

_CLASSES = {"dram_sharded": "DRAMSharded", "mcast_1d": "1D", "mcast_2d": ""}
_ARGUMENTS = {
    "grid": "compute_with_storage_grid_size",
    "per_core_m": "per_core_M",
    "per_core_n": "per_core_N",
}


def ttnn_calls(graph: TaskGraph) -> dict[str, str]:
    """Returns the source of each matmul that TT-NN could run, by the op's name."""
    return {
        task.name: _program_config(task.settings["program"])
        for task in graph.nodes
        if task.op.op == "matmul" and "fidelity" in task.settings
    }


def _program_config(program: dict[str, Any]) -> str:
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
