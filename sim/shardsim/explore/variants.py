"""Changes worth trying, as overrides: hardware made twice as fast, and nearby software settings."""

from collections.abc import Iterator
from typing import Any, get_args

from shardsim.config.integers import ceil_div, divisors
from shardsim.hardware.spec import FidelityName
from shardsim.ops.matmul.program import FIELDS
from shardsim.ops.sparse.limits import KEYS as LIMIT_KEYS
from shardsim.report.tables import flattened
from shardsim.results.records import OpResult, Report
from shardsim.simulation.workload import Workload
from shardsim.tensors.dtypes import TILE

Overrides = dict[str, Any]

# For each resource: the hardware keys that are doubled, and those that are halved. A key stands for
# all beneath it.
_RESOURCES = {
    "DRAM bandwidth": ("dram.channel_gb_per_s", ""),
    "DRAM request rate": ("", "dram.read_gap_ns dram.write_gap_ns"),
    "DRAM row timings": (
        "",
        "dram.activate_ns dram.precharge_ns dram.row_open_ns dram.write_recovery_ns "
        "dram.activate_gap_ns",
    ),
    "DRAM latency": ("", "dram.read_latency_ns dram.write_latency_ns"),
    "NoC bandwidth": ("noc.flit_bytes", ""),
    "NoC latency and reservation": (
        "",
        "noc.hop_cycles noc.port_cycles noc.l1_latency_cycles noc.reserve_cycles "
        "noc.reserve_hop_cycles",
    ),
    "dense matrix units": (
        "dense_cores.macs_per_cycle",
        "dense_cores.product_cycles dense_cores.subblock_cycles",
    ),
    "dense unpack and pack": (
        "dense_cores.unpack_bytes_per_cycle dense_cores.pack_bytes_per_cycle "
        "dense_cores.pack_add_bytes_per_cycle",
        "dense_cores.tilize_cycles",
    ),
    "dense vector units": ("dense_cores.vector_lanes", "dense_cores.activation_cycles"),
    "dense kernel software": (
        "",
        "dense_cores.issue_cycles dense_cores.step_cycles dense_cores.start_cycles "
        "dense_cores.barrier_cycles dense_cores.handshake_cycles",
    ),
    "sparse vector units": (
        "sparse_cores.lanes",
        "sparse_cores.entry_cycles sparse_cores.dedup_cycles",
    ),
    "sparse fetch units": ("sparse_cores.requests_in_flight", "sparse_cores.issue_cycles"),
    "chip link bandwidth": ("interconnect.link_gb_per_s", ""),
    "chip link latency": ("", "interconnect.latency_ns"),
    "launch": ("", "launch_ns"),
}


def faster_resources(report: Report) -> dict[str, Overrides]:
    """Of those that the run used."""
    values, engines = dict(flattened(report.hardware)), {op.engine for op in report.ops.values()}
    unused = {"dense", "sparse"} - engines
    unused |= {"chip"} if report.hardware["chips"] == 1 else set()
    unused |= {"launch"} if len(report.ops) == 1 else set()

    def beneath(keys: str) -> list[str]:
        return [key for key in values if f"{key}.".startswith(tuple(f"{k}." for k in keys.split()))]

    return {
        label: {f"hardware.{key}": 2 * values[key] for key in beneath(doubled)}
        | {f"hardware.{key}": _halved(values[key]) for key in beneath(halved)}
        for label, (doubled, halved) in _RESOURCES.items()
        if label.split()[0] not in unused
    }


def _halved(value: float) -> float:
    return (value + 1) // 2 if isinstance(value, int) else value / 2


def software_changes(
    name: str, report: Report, workload: Workload
) -> Iterator[tuple[str, Overrides]]:
    """Some may turn out not to be legal."""
    op = report.ops[name]
    changes = (
        _matmul_changes(name, report, workload)
        if op.op == "matmul"
        else _other_changes(name, report)
    )
    for label, keys in changes:
        yield (
            f"{name}, {label}",
            {k if k.startswith("tensors.") else f"ops.{name}.{k}": v for k, v in keys.items()},
        )
    if op.settings.get("memory", {}).get("buffer") == "dram":
        pages = op.settings["memory"]["pages"]
        yield f"{name}, output in L1", {f"ops.{name}.memory": {"buffer": "l1", "pages": pages}}


def _matmul_changes(
    name: str, report: Report, workload: Workload
) -> Iterator[tuple[str, Overrides]]:
    settings = report.ops[name].settings
    program, k_step = settings["program"], settings["program"]["in0_block_w"]
    # Naming a program changes the default fidelity, so each change keeps the one in use.
    keep = {}
    if "fidelity" in settings and "fidelity" not in workload.ops[name].model_fields_set:
        keep = {"fidelity": settings["fidelity"]}

    shapes = [
        report.tensors[settings[key]].shape
        for key in ("lhs", "rhs")
        if settings[key] in report.tensors
    ]
    steps = sorted(
        {d for shape in shapes for size in shape[-2:] for d in divisors(ceil_div(size, TILE))}
    )
    wider = [next((d for d in steps if d >= times * k_step), k_step) for times in (2, 4, 8)]
    narrower = max((d for d in steps if d < k_step), default=k_step)
    for step in sorted({*wider, narrower} - {k_step}):
        yield f"K steps of {step} tiles", {"program.in0_block_w": step} | keep

    fidelities = get_args(FidelityName)
    for lower in fidelities[: fidelities.index(settings.get("fidelity", "lofi"))][-2:]:
        yield f"{lower} fidelity", {"fidelity": lower}

    activation = {key: program[key] for key in ("fused_activation",) if key in program}
    inputs = (settings.get(key) for key in ("lhs", "rhs", "bias"))
    placed = [
        each
        for each in inputs
        if each in workload.tensors and workload.tensors[each].memory.model_fields_set
    ]
    freed: Overrides = {f"tensors.{each}.memory": None for each in placed}
    for kind in (kind for kind in FIELDS if kind != program["kind"]):
        yield (
            f"the {kind} program and its layouts",
            {"program": {"kind": kind} | activation} | keep | freed,
        )


def fitting_limits(op: OpResult) -> Overrides:
    """The keys of an `embedding_bag` under which it loses no ids."""
    features = {f"features.{name}.": keys for name, keys in op.settings.get("features", {}).items()}
    limits: Overrides = {
        prefix + key: op.tables[(op.settings | keys)["table"]][f"fitting_{key}"]
        for prefix, keys in (features or {"": {}}).items()
        for key in LIMIT_KEYS
    }
    if any(table.needs_minibatches for table in op.tables.values()):
        limits["on_overflow"] = "minibatch"
    return limits


def _other_changes(name: str, report: Report) -> Iterator[tuple[str, Overrides]]:
    op = report.ops[name]
    if "engine" in op.settings:
        other = "dense" if op.engine == "sparse" else "sparse"
        yield f"on {other} cores", {"engine": other}
    if op.op == "embedding":
        pages = "tiles" if op.settings["memory"]["pages"] == "rows" else "rows"
        yield f"output in {pages}", {"memory.pages": pages}
    if op.op == "embedding_bag":
        if any(t[key] != t[f"fitting_{key}"] for t in op.tables.values() for key in LIMIT_KEYS):
            yield "limits that fit", fitting_limits(op)
        if len(op.tables) > 1:
            stacked = op.settings.get("stack", True)
            yield "tables apart" if stacked else "tables stacked", {"stack": not stacked}
