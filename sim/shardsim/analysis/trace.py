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
from shardsim.tensors.dtypes import Ints

MAX_SLICES = 300_000
MAX_LINKS = 128

Event = dict[str, Any]

_OPS, _CHANNELS, _LINKS, _FIRST_CORE = range(1, 5)  # process ids


def perfetto_trace(report: Report, history: History) -> dict[str, Any]:
    events = [*_ops(report, history), *_kernels(report, history), *_counters(history)]
    note = ""
    if (cut_ps := _cut_ps(history)) is not None:
        note = f"Kernels have only their first {MAX_SLICES:,} slices."
        # Perfetto does not show a file's metadata, so the note is also an instant event.
        events.append({"ph": "i", "s": "p", "name": note, "pid": _OPS, "ts": cut_ps / 1e6})
    return {"displayTimeUnit": "ns", "metadata": {"note": note}, "traceEvents": events}


def _kept_slices(history: History) -> Iterator[tuple[int, Ints]]:
    """Yields each op's position and those of its slices that fit, with the earliest op first."""
    room = MAX_SLICES
    for position, run in sorted(enumerate(history.ops), key=lambda each: each[1].start_ps):
        slices = run.record.slices[:room]
        room -= len(slices)
        yield position, slices


def _cut_ps(history: History) -> int | None:
    """Returns the first time at which an op's slices run out early, or None if none do."""
    cuts_ps = []
    for position, slices in _kept_slices(history):
        run, (_, _, starts_ps, ends_ps) = history.ops[position], slices.T
        if (ends_ps - starts_ps).sum() < run.record.kernels.times_ps.sum():
            cuts_ps.append(run.start_ps + int(ends_ps.max(initial=0)))
    return min(cuts_ps, default=None)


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
    ops = list(report.ops)
    for position, slices in _kept_slices(history):
        if not len(slices):
            continue
        op, run = ops[position], history.ops[position]
        kernels = run.record.kernels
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
