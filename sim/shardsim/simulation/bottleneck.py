"""Names what limited an op, from how busy each resource was while it ran.

The busiest resource that it used is the bottleneck if that was near saturation. If none was, the op
spent its time waiting, and the label says on what.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardsim.hardware.machine import Machine, Running
from shardsim.hardware.recorder import ACTIVITIES, Activity
from shardsim.results.records import Utilization
from shardsim.simulation.timing import Span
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


@dataclass(frozen=True)
class Evidence:
    machine: Machine
    span: Span
    kernels: list[Running]
    totals: Ints  # ps by kernel and activity
    imbalance: float
    dram_bytes: int
    dram_requests: int

    @property
    def duration_ps(self) -> int:
        return max(self.span.end_ps - self.span.start_ps, 1)

    def utilization(self) -> Utilization:
        compute = list(self._by_core("compute").values())
        return Utilization(
            compute=_clipped(np.mean(compute) if compute else 0),
            dram=_clipped(self.span.usage.channels.mean() / self.duration_ps),
            noc=_clipped(self.span.usage.links.max() / self.duration_ps),
        )

    def bottleneck(self) -> tuple[str, str]:
        findings = [
            self._dram(),
            self._dram_requests(),
            self._link(),
            self._compute(),
            self._issue(),
        ]
        top = max(findings, key=lambda finding: finding.share)
        if top.label == "row_misses" and self._dram_requests().share >= SATURATED:
            top = self._dram_requests()  # fewer misses would not help
        if self._compute().share >= _NEVER_STARVED:  # whatever other ops do to what it shares
            top = self._compute()
        if top.share < SATURATED:
            top = self._waiting(top)
        spread_evenly = top.label.startswith("dram") and self.utilization().dram >= SATURATED
        if self.imbalance >= IMBALANCED and top.label != "launch" and not spread_evenly:
            return "imbalance", f"the busiest core has {self.imbalance:.1f} times the mean work"
        return top.label, top.detail

    def _busiest(self, busy_ps: Ints) -> tuple[int, float]:
        index = int(busy_ps.argmax())
        return index, _clipped(busy_ps[index] / self.duration_ps)

    def _dram(self) -> Finding:
        usage = self.span.usage
        occupied = (
            usage.channels + usage.row_waits + usage.channel_overheads
        ) * self.span.used_channels
        index, share = self._busiest(occupied)
        name = self.machine.channel_name(index)
        data = _clipped(usage.channels[index] / self.duration_ps)
        if usage.row_waits[index] > _ROW_MISS_SHARE * occupied[index]:
            waits = _clipped(usage.row_waits[index] / self.duration_ps)
            detail = (
                f"{name} waits for rows to open {waits:.0%} of the time, and moves data {data:.0%}"
            )
            return Finding(share, "row_misses", detail)
        detail = f"{name} is occupied {share:.0%} of the time, and moves data {data:.0%}"
        return Finding(share, "dram_bandwidth", detail)

    def _dram_requests(self) -> Finding:
        _, share = self._busiest(self.span.usage.port_requests * bool(self.dram_requests))
        detail = f"a DRAM port is at {share:.0%} of its request rate; try larger pages"
        return Finding(share, "dram_request_rate", detail)

    def _link(self) -> Finding:
        index, share = self._busiest(self.span.usage.links * self.span.used_links)
        machine, usage = self.machine, self.span.usage
        detail = f"{machine.link_name(index)} is busy {share:.0%} of the time"
        if not machine.topology.wires[index % len(machine.topology.wires)].on_noc:
            return Finding(share, "chip_link", detail)
        flits = usage.links[index] / machine.hardware.cycle_ps
        if usage.link_bytes[index] < flits * machine.hardware.noc.flit_bytes / 3:
            return Finding(
                share, "request_rate", f"{detail}, mostly with headers; try larger pages"
            )
        return Finding(share, "noc_link", detail)

    def _compute(self) -> Finding:
        shares = self._by_core("compute")
        name = max(shares, key=shares.__getitem__)
        return Finding(shares[name], "compute", f"{name} computes {shares[name]:.0%} of the time")

    def _issue(self) -> Finding:
        index, share = self._busiest(self._column("issue"))
        name = self.kernels[index].kernel.name
        detail = f"{name} issues requests {share:.0%} of the time; try larger pages"
        return Finding(share, "dram_request_rate" if self.dram_bytes else "request_rate", detail)

    def _waiting(self, busiest: Finding) -> Finding:
        hardware = self.machine.hardware
        start_ps = hardware.dense_cores.start_cycles * hardware.cycle_ps
        if self.duration_ps < max(
            2 * start_ps, 1000 * hardware.launch_ns * (self.span.start_ps > 0)
        ):
            return Finding(1, "launch", "the op is shorter than what it takes to start it")
        awaited = max(self._by_core("multicast", only_computing=True).values(), default=0)
        dram_waits = self._column("dram") / self.duration_ps
        # Receivers also sit through the time that a sender takes to fetch what it sends.
        handshake = awaited - dram_waits[self._column("multicast") > 0].max(initial=0)
        if handshake > (1 - busiest.share) / 2 and dram_waits.max() < SATURATED:
            detail = f"cores await multicasts {awaited:.0%} of the time"
            return Finding(handshake, "multicast_handshake", detail)
        page_bytes = self.dram_bytes / max(self.dram_requests, 1)
        many = self.dram_requests >= _MANY_REQUESTS * len(self._by_core("dram"))
        if many and page_bytes < hardware.dram.channel_gb_per_s * hardware.dram.read_gap_ns:
            detail = f"cores await a few {page_bytes:.0f} B requests at a time; try larger pages"
            return Finding(1, "request_rate", detail)
        return Finding(
            1, "latency", f"nothing is saturated; at most, {busiest.detail.split(';')[0]}"
        )

    def _column(self, activity: Activity) -> Ints:
        return self.totals[:, ACTIVITIES.index(activity)]

    def _by_core(self, activity: Activity, *, only_computing: bool = False) -> dict[str, float]:
        """The share of the op's time that each core spent on an activity."""
        shares: dict[str, float] = {}
        for running, time_ps in zip(self.kernels, self._column(activity), strict=True):
            if running.share and (running.role == "compute" or not only_computing):
                name = self.machine.core_name(running.kernel.chip, running.kernel.core)
                shares[name] = shares.get(name, 0) + running.share * time_ps / self.duration_ps
        return shares


def _clipped(share: float | np.floating) -> float:
    return round(min(max(float(share), 0), 1), 4)
