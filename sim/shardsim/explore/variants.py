"""Lists the overrides that make each of a chip's resources twice as fast."""

from typing import Any

from shardsim.report.tables import flattened
from shardsim.results.fields import Report

Overrides = dict[str, Any]

# Each resource has the hardware keys that are doubled, and those that are halved. A key stands for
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
    """Returns the overrides that make each resource that the run used twice as fast."""
    values, engines = dict(flattened(report.hardware)), {op.engine for op in report.ops.values()}
    unused = {"dense", "sparse"} - engines
    if report.hardware["chips"] == 1:
        unused.add("chip")
    if len(report.ops) == 1:
        unused.add("launch")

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
