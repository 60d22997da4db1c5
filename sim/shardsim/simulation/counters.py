"""The machine's counters after a run, as the report's per-core, link and channel figures."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from shardsim.config.integers import ceil_div
from shardsim.hardware.machine import Machine
from shardsim.hardware.recorder import ACTIVITIES
from shardsim.results.records import WORK, ChannelResult, CoreResult, LinkResult, Timeline
from shardsim.simulation.memory_use import MemoryUse

_WORKS = len(WORK)  # the first of `ACTIVITIES`
_LINK_COUNTS = ("busy_ps", "payload_bytes", "flits", "packets", "acks")
_CHANNEL_COUNTS = ("busy_ps", "bursts", "read_bytes", "write_bytes", "requests", "activates")


@dataclass(frozen=True)
class Counters:
    machine: Machine
    end_ps: int

    @cached_property
    def cycles(self) -> int:
        return ceil_div(self.end_ps, self.machine.hardware.cycle_ps)

    @cached_property
    def _cycle_ps(self) -> int:
        return self.machine.hardware.cycle_ps

    def nanoseconds(self, cycles: float) -> float:
        return cycles * 1000 / self.machine.hardware.clock_mhz

    def cores(self) -> dict[str, CoreResult]:
        machine, cycle_ps = self.machine, self._cycle_ps
        subcores = machine.hardware.sparse_cores.subcores
        # Sums of a core's kernels by their shares; and by role, as the mean over any subcores.
        groups: dict[tuple[int, int, str], int] = {}
        rows, weights = [], []
        for running in machine.kernels:
            unit, _, role = running.role.rpartition(".")
            keys = ((running.kernel.chip, running.kernel.core, name) for name in ("", role))
            rows.append([groups.setdefault(key, len(groups)) for key in keys])
            weights.append([running.share, 1 / subcores if unit else 1])
        sums = np.zeros((len(groups), len(ACTIVITIES)))
        weighted = np.reshape(weights, (-1, 2, 1)) * machine.recorder.kernel_totals[:, None]
        np.add.at(sums, np.array(rows, int).reshape(-1, 2), weighted / cycle_ps)
        by_core: dict[tuple[int, int], dict[str, list[float]]] = defaultdict(dict)
        for (chip, core, role), cycles in zip(groups, sums.tolist(), strict=True):
            by_core[chip, core][role] = cycles

        def result(chip: int, core: int) -> CoreResult:
            whole = (roles := by_core[chip, core]).pop("", [])
            busy = min(round(sum(whole[:_WORKS])), self.cycles)
            stalled = min(round(sum(whole[_WORKS:])), self.cycles - busy)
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
                    for role, cycles in roles.items()
                },
            )

        return {machine.core_name(*core): result(*core) for core in self._all_cores()}

    def channels(self) -> dict[str, ChannelResult]:
        machine, results = self.machine, {}
        for index, channel in enumerate(_records(machine.fabric.state.channels, _CHANNEL_COUNTS)):
            busy, bursts = round(channel.pop("busy_ps") / self._cycle_ps), channel.pop("bursts")
            moved_bytes = channel["read_bytes"] + channel["write_bytes"]
            results[machine.channel_name(index)] = ChannelResult(
                chip=index // machine.hardware.dram.channels,
                **channel,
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
            used.tolist(), _records(machine.fabric.state.links, _LINK_COUNTS, used), strict=True
        ):
            chip, within = divmod(index, len(topology.wires))
            wire = topology.wires[within]
            if wire.direction != wire.heading:  # its figures are those of the link that it feeds
                continue
            network, node = topology.place_of(wire) if wire.on_noc else (None, None)
            busy = round(link.pop("busy_ps") / self._cycle_ps)
            results[machine.link_name(index)] = LinkResult(
                chip=chip,
                network=network,
                node=node,
                direction=wire.direction,
                **link,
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
                machine.core_name(*core): dict(
                    zip(compress(ACTIVITIES, seen), _rounded(series[seen]), strict=True)
                )
                for core, series, seen in zip(
                    self._all_cores(), cores, cores.max(axis=2) > 1e-9, strict=True
                )
                if seen.any()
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


def _records(table: Any, names: tuple[str, ...], rows: Any = slice(None)) -> list[dict[str, Any]]:
    columns = (table[name][rows].tolist() for name in names)
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _rounded(series: Any) -> list[Any]:
    values: list[Any] = (np.clip(series, 0, 1).round(3) + 0.0).tolist()
    return values
