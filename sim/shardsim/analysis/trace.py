"""A run in the JSON trace format that Perfetto opens.

Each core is a process and each kernel a thread, whose slices never overlap. Times are microseconds.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from shardsim.analysis.records import History
from shardsim.analysis.series import shares_over_time
from shardsim.results.fields import WORK, Report
from shardsim.runtime.recorder import ACTIVITIES

MAX_SLICES = 300_000
MAX_LINKS = 128

Event = dict[str, Any]

_OPS, _CHANNELS, _LINKS, _FIRST_CORE = range(1, 5)  # process ids


def perfetto_trace(report: Report, history: History) -> dict[str, Any]:
    events = [*_ops(report, history), *_kernels(report, history), *_counters(history)]
    is_cut = sum(len(op.record.slices) for op in history.ops) >= MAX_SLICES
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


def _ops(report: Report, history: History) -> Iterator[Event]:
    """Yields a track for each op, on which all the rounds of a repeated one lie if they can."""
    yield _name("Ops", _OPS)
    tids: dict[str, int] = {}
    busy_until_ps: dict[str, int] = {}
    for (name, op), run in zip(report.ops.items(), history.ops, strict=True):
        track = op.repeat if op.repeat and busy_until_ps.get(op.repeat, 0) <= run.start_ps else name
        if track not in tids:
            yield _name(track, _OPS, tids.setdefault(track, len(tids) + 1))
        busy_until_ps[track] = run.end_ps
        yield _slice(name, _OPS, tids[track], run.start_ps, run.end_ps, bottleneck=op.bottleneck)


def _kernels(report: Report, history: History) -> Iterator[Event]:
    pids: dict[int, int] = {}
    tids: dict[tuple[int, str], int] = {}
    room = MAX_SLICES
    in_order = sorted(zip(report.ops, history.ops, strict=True), key=lambda op: op[1].start_ps)
    for op, run in in_order:
        kernels, slices = run.record.kernels, run.record.slices[:room]
        tracks = list(zip(kernels.cores.tolist(), kernels.roles.tolist(), strict=True))
        for core, role in tracks:
            if core not in pids:
                pids[core] = _FIRST_CORE + len(pids)
                yield _name(history.names.core(core), pids[core])
            if (core, role) not in tids:
                tids[core, role] = len(report.ops) + len(tids) + 1
                yield _name(role, pids[core], tids[core, role])
        for kernel, activity, start_ps, end_ps in slices.tolist():
            name, track = ACTIVITIES[activity], tracks[kernel]
            label = name if name in WORK else f"wait for {name}"
            times_ps = run.start_ps + start_ps, run.start_ps + end_ps
            event = _slice(label, pids[track[0]], tids[track], *times_ps, op=op)
            if event["dur"]:
                yield event
        room -= len(slices)
        if not room:
            return


def _counters(history: History) -> Iterator[Event]:
    shares, names = shares_over_time(history), history.names
    links = shares.links
    busiest = [i for i in np.argsort(-links.sum(axis=1))[:MAX_LINKS].tolist() if links[i].any()]
    groups = {
        (_CHANNELS, "DRAM channels"): {names.channel(i): s for i, s in enumerate(shares.channels)},
        (_LINKS, "Busiest links"): {names.link(i): links[i] for i in busiest},
    }
    times_ps = [*range(0, history.end_ps, shares.bin_ps), history.end_ps]
    for (pid, group), counters in groups.items():
        yield _name(group, pid)
        for name, series in counters.items():
            for time_ps, share in zip(times_ps, [*series.clip(0, 1).tolist(), 0], strict=False):
                value = {"% busy": round(100 * share, 1)}
                yield {"ph": "C", "name": name, "pid": pid, "ts": time_ps / 1e6, "args": value}
