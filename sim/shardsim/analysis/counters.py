"""Adds a run's records up to the report's figures for each core, link and channel."""

from collections import Counter, defaultdict
from itertools import compress
from typing import Any

import numpy as np

from shardsim.analysis.memory_use import MemoryUse
from shardsim.analysis.records import CHANNEL_COUNTERS, LINK_COUNTERS, History
from shardsim.analysis.series import shares_over_time
from shardsim.config.integers import ceil_div
from shardsim.results.fields import WORK, ChannelResult, CoreResult, LinkResult, Timeline
from shardsim.runtime.recorder import ACTIVITIES

_WORKS = len(WORK)  # the first of `ACTIVITIES`
_WHOLE_CORE = ""  # in place of a kernel's role


class Counters:
    def __init__(self, history: History) -> None:
        self._history, self._names = history, history.names
        self._floor = history.names.topology.floor
        self._hardware = self._floor.hardware
        self._cycle_ps = self._hardware.cycle_ps
        self.cycles = ceil_div(history.end_ps, self._cycle_ps)

    def nanoseconds(self, cycles: float) -> float:
        return cycles * 1000 / self._hardware.clock_mhz

    def cores(self) -> dict[str, CoreResult]:
        by_core, results = self._cycles_by_core(), {}
        for index, (chip, core) in enumerate(self._names.cores):
            roles = by_core[index]
            whole = roles.pop(_WHOLE_CORE, [])
            busy = min(round(sum(whole[:_WORKS])), self.cycles)
            stalled = min(round(sum(whole[_WORKS:])), self.cycles - busy)
            results[self._names.core(index)] = CoreResult(
                kind="sparse" if core in self._floor.sparse_cores else "dense",
                chip=chip,
                node=self._floor.node(core),
                busy_cycles=busy,
                stalled_cycles=stalled,
                idle_cycles=self.cycles - busy - stalled,
                utilization=self._share(busy),
                kernels={role: _by_activity(cycles) for role, cycles in roles.items()},
            )
        return results

    def channels(self) -> dict[str, ChannelResult]:
        per_chip, results = self._hardware.dram.channels, {}
        totals = np.zeros((self._hardware.chips, per_chip, len(CHANNEL_COUNTERS)), np.int64)
        for period, starts_ps in self._history.periods.items():
            totals += len(starts_ps) * period.channels
        for index, row in enumerate(np.concatenate(totals).tolist()):
            channel = dict(zip(CHANNEL_COUNTERS, row, strict=True))
            busy, bursts = round(channel.pop("busy_ps") / self._cycle_ps), channel.pop("bursts")
            moved_bytes = channel["read_bytes"] + channel["write_bytes"]
            results[self._names.channel(index)] = ChannelResult(
                chip=index // per_chip,
                **channel,
                row_hit_rate=round(1 - channel["activates"] / bursts, 4) if bursts else None,
                gb_per_s=round(moved_bytes * 1000 / max(self._history.end_ps, 1), 3),
                busy_cycles=busy,
                utilization=self._share(busy),
            )
        return results

    def links(self) -> dict[str, LinkResult]:
        topology, results = self._names.topology, {}
        totals = np.zeros((self._hardware.chips, len(topology.wires), len(LINK_COUNTERS)), np.int64)
        for period, starts_ps in self._history.periods.items():
            totals += len(starts_ps) * period.links
        places = {
            within: topology.place_of(wire) if wire.on_noc else (None, None)
            for within, wire in enumerate(topology.wires)
            if wire.direction == wire.heading  # or else it is a queue, which counts as its link
        }
        totals = np.concatenate(totals)
        used = np.flatnonzero(totals[:, LINK_COUNTERS.index("packets")])
        for index, row in zip(used.tolist(), totals[used].tolist(), strict=True):
            chip, within = divmod(index, len(topology.wires))
            if within not in places:
                continue
            busy_ps, payload_bytes, flits, packets, acks = row
            busy, (network, node) = round(busy_ps / self._cycle_ps), places[within]
            results[self._names.link(index)] = LinkResult(
                chip=chip,
                network=network,
                node=node,
                direction=topology.wires[within].direction,
                payload_bytes=payload_bytes,
                flits=flits,
                packets=packets,
                acks=acks,
                busy_cycles=busy,
                utilization=self._share(busy),
            )
        return results

    def timeline(self, memory: MemoryUse) -> Timeline:
        shares = shares_over_time(self._history)
        links = shares.links[shares.links.any(axis=1)] if shares.links.any() else shares.links
        l1_bytes, dram_bytes = memory.series(shares.bin_ps, links.shape[1])
        is_seen = shares.cores.max(axis=2) > 1e-9
        return Timeline(
            bin_ns=self.nanoseconds(shares.bin_ps / self._cycle_ps),
            cores={
                self._names.core(index): dict(
                    zip(compress(ACTIVITIES, seen), _rounded(series[seen]), strict=True)
                )
                for index, (series, seen) in enumerate(zip(shares.cores, is_seen, strict=True))
                if seen.any()
            },
            channels={
                self._names.channel(index): _rounded(series)
                for index, series in enumerate(shares.channels)
            },
            noc_mean=_rounded(links.mean(axis=0)),
            noc_peak=_rounded(links.max(axis=0)),
            l1_bytes=l1_bytes,
            dram_bytes=dram_bytes,
        )

    def _cycles_by_core(self) -> dict[int, dict[str, list[float]]]:
        """Returns each core's cycles by role and activity, as the mean over any subcores.

        Under `_WHOLE_CORE` is the sum of its kernels, each weighted by its share.
        """
        subcores = self._hardware.sparse_cores.subcores
        groups: dict[tuple[int, str], int] = {}
        rows, cycles = [], [np.zeros((0, len(ACTIVITIES)))]
        for record, runs in Counter(op.record for op in self._history.ops).items():
            kernels, cores = record.kernels, record.kernels.cores.tolist()
            parts = [role.rpartition(".") for role in kernels.roles.tolist()]
            by_role = np.array([1 / subcores if subcore else 1 for subcore, _, _ in parts])
            roles = [role for _, _, role in parts]
            for labels, weights in ([_WHOLE_CORE] * len(cores), kernels.shares), (roles, by_role):
                keys = zip(cores, labels, strict=True)
                rows += [groups.setdefault(key, len(groups)) for key in keys]
                cycles.append(runs * weights[:, None] * kernels.times_ps / self._cycle_ps)
        sums = np.zeros((len(groups), len(ACTIVITIES)))
        np.add.at(sums, np.array(rows, np.int64), np.concatenate(cycles))
        by_core: dict[int, dict[str, list[float]]] = defaultdict(dict)
        for (core, role), total in zip(groups, sums.tolist(), strict=True):
            by_core[core][role] = total
        return by_core

    def _share(self, cycles: int) -> float:
        return round(min(cycles / max(self.cycles, 1), 1), 4)


def _by_activity(cycles: list[float]) -> dict[str, int]:
    rounded = zip(ACTIVITIES, map(round, cycles), strict=True)
    return {activity: count for activity, count in rounded if count}


def _rounded(series: Any) -> list[Any]:
    """Returns shares as the report stores them. Adding 0 turns any -0.0 into 0.0."""
    values: list[Any] = (np.clip(series, 0, 1).round(3) + 0.0).tolist()
    return values
