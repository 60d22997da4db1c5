"""Names what limited an op, from how busy each resource was while it ran.

The busiest resource that it used is the bottleneck if that was near saturation. If none was, the op
spent its time waiting, and the label says on what.
"""

from typing import NamedTuple

import numpy as np

from shardsim.analysis.records import OpRecord
from shardsim.hardware.names import Names
from shardsim.results.fields import Utilization
from shardsim.runtime.recorder import CODES, Activity, Floats
from shardsim.tensors.dtypes import Ints

SATURATED = 0.7
IMBALANCED = 1.5
_NEVER_STARVED = 0.95
_MANY_REQUESTS = 32  # for each core
_ROW_MISS_SHARE = 0.25  # of a channel's occupied time


class Finding(NamedTuple):
    share: float
    label: str
    detail: str


class Evidence:
    def __init__(self, record: OpRecord, names: Names) -> None:
        self._record, self._names = record, names
        self._usage, self._kernels = record.usage, record.kernels
        self._hardware = names.topology.floor.hardware
        self._duration_ps = max(record.duration_ps, 1)
        # These are the cores that a kernel's time counts for, in the order of their first kernels.
        self._cores = list(dict.fromkeys(record.kernels.cores[record.kernels.shares > 0].tolist()))

    def utilization(self) -> Utilization:
        return Utilization(
            compute=_clipped(self._by_core("compute").mean() if self._cores else 0),
            dram=_clipped(self._usage.channel_ps.mean() / self._duration_ps),
            noc=_clipped(self._usage.link_ps.max() / self._duration_ps),
        )

    def bottleneck(self, imbalance: float, gap_ps: float) -> tuple[str, str]:
        """Returns a label and its evidence. `gap_ps` is how long the op took to launch."""
        requests, compute = self._dram_requests(), self._compute()
        findings = [self._dram(), requests, self._link(), compute, self._issue()]
        top = max(findings, key=lambda finding: finding.share)
        if top.label == "row_misses" and requests.share >= SATURATED:
            top = requests  # fewer misses would not help
        if compute.share >= _NEVER_STARVED:  # whatever other ops do to what it shares
            top = compute
        if top.share < SATURATED:
            top = self._waiting(top, gap_ps)
        spread_evenly = top.label.startswith("dram") and self.utilization().dram >= SATURATED
        if imbalance >= IMBALANCED and top.label != "launch" and not spread_evenly:
            return "imbalance", f"the busiest core has {imbalance:.1f} times the mean work"
        return top.label, top.detail

    def _busiest(self, busy_ps: Ints) -> tuple[int, float]:
        index = int(busy_ps.argmax())
        return index, _clipped(busy_ps[index] / self._duration_ps)

    def _dram(self) -> Finding:
        usage = self._usage
        occupied_ps = usage.channel_ps + usage.row_wait_ps + usage.channel_overhead_ps
        occupied_ps = np.where(self._record.used_channels, occupied_ps, 0)
        index, share = self._busiest(occupied_ps)
        name = self._names.channel(index)
        data = _clipped(usage.channel_ps[index] / self._duration_ps)
        if usage.row_wait_ps[index] > _ROW_MISS_SHARE * occupied_ps[index]:
            waits = _clipped(usage.row_wait_ps[index] / self._duration_ps)
            detail = (
                f"{name} waits for rows to open {waits:.0%} of the time, and moves data {data:.0%}"
            )
            return Finding(share, "row_misses", detail)
        detail = f"{name} is occupied {share:.0%} of the time, and moves data {data:.0%}"
        return Finding(share, "dram_bandwidth", detail)

    def _dram_requests(self) -> Finding:
        uses_dram = self._record.traffic.dram_requests > 0
        share = self._busiest(self._usage.port_request_ps)[1] if uses_dram else 0
        detail = f"a DRAM port is at {share:.0%} of its request rate; try larger pages"
        return Finding(share, "dram_request_rate", detail)

    def _link(self) -> Finding:
        usage, wires = self._usage, self._names.topology.wires
        index, share = self._busiest(np.where(self._record.used_links, usage.link_ps, 0))
        detail = f"{self._names.link(index)} is busy {share:.0%} of the time"
        if not wires[index % len(wires)].on_noc:
            return Finding(share, "chip_link", detail)
        flits = usage.link_ps[index] / self._hardware.cycle_ps
        if usage.link_bytes[index] < flits * self._hardware.noc.flit_bytes / 3:
            return Finding(
                share, "request_rate", f"{detail}, mostly with headers; try larger pages"
            )
        return Finding(share, "noc_link", detail)

    def _compute(self) -> Finding:
        shares = self._by_core("compute")
        name, share = self._names.core(self._cores[shares.argmax()]), float(shares.max())
        return Finding(share, "compute", f"{name} computes {share:.0%} of the time")

    def _issue(self) -> Finding:
        index, share = self._busiest(self._times_ps("issue"))
        name = f"{self._names.core(self._kernels.cores[index])}.{self._kernels.roles[index]}"
        detail = f"{name} issues requests {share:.0%} of the time; try larger pages"
        label = "dram_request_rate" if self._record.traffic.dram_bytes else "request_rate"
        return Finding(share, label, detail)

    def _waiting(self, busiest: Finding, gap_ps: float) -> Finding:
        hardware, traffic = self._hardware, self._record.traffic
        start_ps = hardware.dense_cores.start_cycles * hardware.cycle_ps
        if self._duration_ps < max(2 * start_ps, gap_ps):
            return Finding(1, "launch", "the op is shorter than what it takes to start it")
        awaited = self._by_core("multicast", role="compute").max()
        dram_waits = self._times_ps("dram") / self._duration_ps
        # Receivers also sit through the time that a sender takes to fetch what it sends.
        handshake = awaited - dram_waits[self._times_ps("multicast") > 0].max(initial=0)
        if handshake > (1 - busiest.share) / 2 and dram_waits.max() < SATURATED:
            detail = f"cores await multicasts {awaited:.0%} of the time"
            return Finding(handshake, "multicast_handshake", detail)
        page_bytes = traffic.dram_bytes / max(traffic.dram_requests, 1)
        are_many = traffic.dram_requests >= _MANY_REQUESTS * len(self._cores)
        if are_many and page_bytes < hardware.dram.channel_gb_per_s * hardware.dram.read_gap_ns:
            detail = f"cores await a few {page_bytes:.0f} B requests at a time; try larger pages"
            return Finding(1, "request_rate", detail)
        return Finding(
            1, "latency", f"nothing is saturated; at most, {busiest.detail.split(';')[0]}"
        )

    def _times_ps(self, activity: Activity) -> Ints:
        return self._kernels.times_ps[:, CODES[activity]]

    def _by_core(self, activity: Activity, role: str | None = None) -> Floats:
        """Returns the share of the op's time that each core's kernels spent on an activity."""
        kernels = self._kernels
        shares = kernels.shares * self._times_ps(activity) / self._duration_ps
        if role is not None:
            shares = np.where(kernels.roles == role, shares, 0)
        return np.bincount(kernels.cores, shares)[self._cores].astype(np.float64)


def _clipped(share: float | np.floating) -> float:
    return round(min(max(float(share), 0), 1), 4)
