"""A run in the JSON trace format that Perfetto opens.

Each core is a process and each kernel a thread, whose slices never overlap. Times are microseconds.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from shardsim.hardware.recorder import ACTIVITIES
from shardsim.results.records import WORK, Report
from shardsim.simulation.timing import Timing

MAX_SLICES = 300_000
MAX_LINKS = 128

Event = dict[str, Any]

_OPS, _CHANNELS, _LINKS, _FIRST_CORE = range(1, 5)  # process ids


def perfetto_trace(report: Report, timing: Timing) -> dict[str, Any]:
    recorder = timing.machine.recorder
    events = [*_ops(report, timing), *_kernels(report, timing), *_counters(timing)]
    is_cut = len(recorder.kept_intervals) == MAX_SLICES
    note = f"Kernels have only their first {MAX_SLICES:,} slices." if is_cut else ""
    return {"displayTimeUnit": "ns", "metadata": {"note": note}, "traceEvents": events}


def _name(name: str, pid: int, tid: int | None = None) -> Event:
    kind = {"name": "process_name"} if tid is None else {"name": "thread_name", "tid": tid}
    return {"ph": "M", "pid": pid, "args": {"name": name}} | kind


def _slice(name: str, pid: int, tid: int, start_ps: int, end_ps: int, **args: str) -> Event:
    # Perfetto keeps whole nanoseconds. Rounding both ends alike keeps neighbours from overlapping.
    start_ns, end_ns = round(start_ps / 1000), round(end_ps / 1000)
    times = {"ts": start_ns / 1000, "dur": (end_ns - start_ns) / 1000}
    return {"ph": "X", "name": name, "pid": pid, "tid": tid, "args": args} | times


def _ops(report: Report, timing: Timing) -> Iterator[Event]:
    yield _name("Ops", _OPS)
    for position, (name, op) in enumerate(report.ops.items()):
        span = timing.spans[position]
        yield _name(name, _OPS, position + 1)
        yield _slice(name, _OPS, position + 1, span.start_ps, span.end_ps, bottleneck=op.bottleneck)


def _kernels(report: Report, timing: Timing) -> Iterator[Event]:
    machine, op_names = timing.machine, list(report.ops)
    pids: dict[str, int] = {}
    tids: dict[str, int] = {}
    tracks = []
    for running in machine.kernels:
        core = machine.core_name(running.kernel.chip, running.kernel.core)
        if core not in pids:
            yield _name(core, pids.setdefault(core, _FIRST_CORE + len(pids)))
        if running.kernel.name not in tids:
            tid = tids.setdefault(running.kernel.name, len(op_names) + len(tids) + 1)
            yield _name(running.role, pids[core], tid)
        tracks.append((pids[core], tids[running.kernel.name], op_names[running.op]))
    for kernel, activity, start_ps, end_ps in machine.recorder.kept_intervals:
        pid, tid, op = tracks[kernel]
        name = ACTIVITIES[activity]
        event = _slice(
            name if name in WORK else f"wait for {name}", pid, tid, start_ps, end_ps, op=op
        )
        if event["dur"]:
            yield event


def _counters(timing: Timing) -> Iterator[Event]:
    machine = timing.machine
    _, channels, links = machine.recorder.series(timing.end_ps)
    busiest = [i for i in np.argsort(-links.sum(axis=1))[:MAX_LINKS].tolist() if links[i].any()]
    groups = {
        (_CHANNELS, "DRAM channels"): {machine.channel_name(i): s for i, s in enumerate(channels)},
        (_LINKS, "Busiest links"): {machine.link_name(i): links[i] for i in busiest},
    }
    for (pid, group), counters in groups.items():
        yield _name(group, pid)
        for name, shares in counters.items():
            times_ps = [*range(0, timing.end_ps, machine.recorder.bin_ps), timing.end_ps]
            for time_ps, share in zip(times_ps, [*shares.clip(0, 1).tolist(), 0], strict=False):
                value = {"% busy": round(100 * share, 1)}
                yield {"ph": "C", "name": name, "pid": pid, "ts": time_ps / 1e6, "args": value}
