"""The machine's counters after a run, as the report's per-core, link and channel figures."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardsim.config.numbers import ceil_div
from shardsim.hardware.kernel import ACTIVITIES
from shardsim.hardware.machine import Machine
from shardsim.results.records import WORK, ChannelResult, CoreResult, LinkResult, Timeline
from shardsim.simulation.memory_use import MemoryUse

_WORKS = len(WORK)  # the first of `ACTIVITIES`


@dataclass(frozen=True)
class Counters:
    machine: Machine
    end_ps: int

    @property
    def cycles(self) -> int:
        return ceil_div(self.end_ps, self.machine.hardware.cycle_ps)

    def nanoseconds(self, cycles: float) -> float:
        return cycles * 1000 / self.machine.hardware.clock_mhz

    def cores(self) -> dict[str, CoreResult]:
        machine, cycle_ps = self.machine, self.machine.hardware.cycle_ps
        shares: dict[tuple[int, int], Any] = defaultdict(lambda: np.zeros(len(ACTIVITIES)))
        roles: dict[tuple[int, int], dict[str, Any]] = defaultdict(dict)
        for running, totals in zip(machine.kernels, machine.recorder.kernel_totals, strict=True):
            core = running.kernel.chip, running.kernel.core
            unit, _, role = running.role.rpartition(".")
            among = machine.hardware.sparse_cores.subcores if unit else 1
            shares[core] += running.share * totals / cycle_ps
            roles[core][role] = roles[core].get(role, 0) + totals / cycle_ps / among

        def result(chip: int, core: int) -> CoreResult:
            busy = min(round(shares[chip, core][:_WORKS].sum()), self.cycles)
            stalled = min(round(shares[chip, core][_WORKS:].sum()), self.cycles - busy)
            return CoreResult(
                kind="sparse" if core in machine.floor.sparse_cores else "dense",
                chip=chip,
                node=machine.floor.node(core),
                busy_cycles=busy,
                stalled_cycles=stalled,
                idle_cycles=self.cycles - busy - stalled,
                utilization=self._share(busy),
                kernels={
                    role: {a: round(c) for a, c in zip(ACTIVITIES, cycles, strict=True) if round(c)}
                    for role, cycles in roles[chip, core].items()
                },
            )

        return {machine.core_name(*core): result(*core) for core in self._all_cores()}

    def channels(self) -> dict[str, ChannelResult]:
        machine, results = self.machine, {}
        for index, channel in enumerate(_records(machine.fabric.state.channels)):
            busy = round(channel["busy_ps"] / machine.hardware.cycle_ps)
            moved_bytes, bursts = channel["read_bytes"] + channel["write_bytes"], channel["bursts"]
            results[machine.channel_name(index)] = ChannelResult(
                chip=index // machine.hardware.dram.channels,
                **{
                    key: channel[key]
                    for key in ("read_bytes", "write_bytes", "requests", "activates")
                },
                row_hit_rate=round(1 - channel["activates"] / bursts, 4) if bursts else None,
                gb_per_s=round(moved_bytes * 1000 / max(self.end_ps, 1), 3),
                busy_cycles=busy,
                utilization=self._share(busy),
            )
        return results

    def links(self) -> dict[str, LinkResult]:
        machine, topology, results = self.machine, self.machine.topology, {}
        used = np.flatnonzero(machine.fabric.state.links.packets)
        for index, link in zip(
            used.tolist(), _records(machine.fabric.state.links, used), strict=True
        ):
            chip, within = divmod(index, len(topology.wires))
            wire = topology.wires[within]
            if wire.direction != wire.heading:  # its figures are those of the link that it feeds
                continue
            network, node = topology.place_of(wire) if wire.on_noc else (None, None)
            busy = round(link["busy_ps"] / machine.hardware.cycle_ps)
            results[machine.link_name(index)] = LinkResult(
                chip=chip,
                network=network,
                node=node,
                direction=wire.direction,
                **{key: link[key] for key in ("payload_bytes", "flits", "packets", "acks")},
                busy_cycles=busy,
                utilization=self._share(busy),
            )
        return results

    def timeline(self, memory: MemoryUse) -> Timeline:
        machine, recorder = self.machine, self.machine.recorder
        cores, channels, links = recorder.series(self.end_ps)
        l1_bytes, dram_bytes = memory.series(recorder.bin_ps, links.shape[1])
        used = links[links.any(axis=1)] if links.any() else links
        return Timeline(
            bin_ns=self.nanoseconds(recorder.bin_ps / machine.hardware.cycle_ps),
            cores={
                machine.core_name(*core): {
                    activity: _rounded(shares)
                    for activity, shares in zip(ACTIVITIES, series, strict=True)
                    if shares.max() > 1e-9
                }
                for core, series in zip(self._all_cores(), cores, strict=True)
                if series.max() > 1e-9
            },
            channels={
                machine.channel_name(i): _rounded(series) for i, series in enumerate(channels)
            },
            noc_mean=_rounded(used.mean(axis=0)),
            noc_peak=_rounded(used.max(axis=0)),
            l1_bytes=l1_bytes,
            dram_bytes=dram_bytes,
        )

    def _all_cores(self) -> list[tuple[int, int]]:
        chips = range(self.machine.hardware.chips)
        return [(chip, core) for chip in chips for core in self.machine.cores]

    def _share(self, cycles: int) -> float:
        return round(min(cycles / max(self.cycles, 1), 1), 4)


def _records(table: Any, rows: Any = slice(None)) -> list[dict[str, Any]]:
    return [dict(zip(table.dtype.names, row, strict=True)) for row in table[rows].tolist()]


def _rounded(series: Any) -> list[float]:
    values: list[float] = (np.clip(series, 0, 1).round(3) + 0.0).tolist()
    return values
