"""One channel against DRAMsim3 and Ramulator. The figure is the share of peak bandwidth reached.

Each device is built from its published timings alone, behind a NoC too fast to matter.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from silicon.case import Case, number, transfer

_REGION_BYTES = 256 * 2**20
_WINDOW_NS = 60_000  # many refreshes, so that start and end hardly count
_UPDATING_CORES = 64


@dataclass(frozen=True)
class Device:
    """Timings are in clock cycles, from the simulators' presets."""

    clock_ns: float
    pseudo_channels: int
    row_bytes: int
    burst_bytes: int
    latency: int  # CL
    activate: int  # tRCD
    precharge: int  # tRP
    row_open: int  # tRAS
    write_recovery: int  # tWR
    activate_gap: float  # the tightest of tRRD, tFAW and the command bus, for each pseudo-channel
    read_to_write: int  # from command to command
    write_to_read: int
    refresh: int  # tRFC
    refresh_interval: int  # tREFI


DEVICES = {
    "A": Device(0.66, 1, 4096, 32, 24, 24, 24, 54, 16, 13.1, 10, 24, 126, 11862),
    "B": Device(1, 1, 2048, 64, 14, 14, 14, 34, 16, 7.5, 14, 12, 260, 3900),
    "C": Device(0.57, 1, 2048, 32, 24, 27, 27, 53, 27, 8, 25, 17, 211, 3333),
    "D": Device(1, 2, 1024, 32, 14, 14, 14, 34, 16, 6, 13, 13, 260, 3900),
    "E": Device(0.625, 2, 1024, 32, 20, 31, 26, 45, 33, 6, 20, 19, 416, 6240),
}


def cases(rows: list[dict]) -> list[Case]:
    return [_case(row) for row in rows]


def _case(row: dict) -> Case:
    id = "-".join(
        row[key] for key in ("device", "simulator", "queue", "mapping", "pattern", "row_bytes")
    )
    measured = number(row.get("bus_share"))
    if row["mapping"] != "page" or (row["simulator"] != "DRAMsim3" and row["queue"] != "128"):
        reason = "only deep queues with the page mapping are modelled"
        return Case(id, "reference_excluded", measured, skipped=reason)
    device, peak = DEVICES[row["device"]], float(row["peak_GBps"])
    family = {"rmw": "reference_updates", "seq_write": "reference_writes"}.get(
        row["pattern"], "reference_reads"
    )
    workload = transfer(
        _hardware(device, peak), _scripts(device, peak, row["pattern"], int(row["row_bytes"]))
    )
    return Case(id, family, measured, workload=workload, figure=_bus_share, label=id)


def _hardware(device: Device, peak_gb_per_s: float) -> dict:
    def ns(cycles: float) -> float:
        return cycles * device.clock_ns

    channel_gb_per_s = peak_gb_per_s / device.pseudo_channels
    burst_ns = device.burst_bytes / channel_gb_per_s
    dram = {
        "channels": device.pseudo_channels,
        "channel_gb_per_s": channel_gb_per_s,
        "banks": 16,
        "row_bytes": device.row_bytes,
        "burst_bytes": device.burst_bytes,
        "queue_bytes": 128 * device.burst_bytes,
        "read_latency_ns": ns(device.latency),
        "read_to_write_ns": ns(device.read_to_write) - burst_ns,
        "write_to_read_ns": ns(device.write_to_read) - burst_ns,
        "read_gap_ns": 0,
        "write_gap_ns": 0,
        "write_latency_ns": 0,
    }
    for key in (
        "activate",
        "precharge",
        "row_open",
        "write_recovery",
        "activate_gap",
        "refresh",
        "refresh_interval",
    ):
        dram[f"{key}_ns"] = ns(getattr(device, key))
    noc = {"flit_bytes": 4096, "header_flits": 0, "hop_cycles": 1, "port_cycles": 1}
    return {"clock_mhz": 10_000, "dram": dram, "noc": noc}


def _scripts(device: Device, peak_gb_per_s: float, pattern: str, size: int) -> list[dict]:
    script = partial(dict, cores=[0, 0], issue_cycles=0)
    each_ns = max(
        size / peak_gb_per_s, device.activate_gap * device.clock_ns / device.pseudo_channels
    )
    access = {"channel": "all", "bytes": size, "count": int(_WINDOW_NS / each_ns)}
    span = _REGION_BYTES // device.pseudo_channels
    if pattern == "gather":
        return [script(steps=[{"read": access | {"pattern": "random", "span": span}}])]
    if pattern == "one_bank_stride":
        return [
            script(
                steps=[
                    {
                        "read": access
                        | {"channel": 0, "stride": 16 * device.row_bytes, "count": 1000}
                    }
                ]
            )
        ]
    if pattern != "rmw":
        access["count"] = int(_WINDOW_NS * peak_gb_per_s / size)
        return [script(steps=[{pattern.removeprefix("seq_"): access}])]
    # Many cores each read a row, wait for it and write it back.
    random, scripts = np.random.default_rng(0), []
    for core in range(_UPDATING_CORES):
        steps = []
        for row in random.integers(
            span // size, size=max(access["count"] // 4 // _UPDATING_CORES, 4)
        ).tolist():
            one = {"channel": core % device.pseudo_channels, "bytes": size, "address": row * size}
            steps += [{"read": one}, "barrier", {"write": one}]
        scripts.append(script(cores=[core % 8, core // 8], steps=steps))
    return scripts


def _bus_share(result) -> float:
    channels = result.report.channels.values()
    return sum(channel.utilization for channel in channels) / len(channels)
