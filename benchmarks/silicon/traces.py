"""Wormhole NoC traces, replayed closed-loop: only each stream's order of events is used.

The software costs below are those of the profiled kernels. They come with the traces' replay rule,
and are not fitted here.
"""

import json
from collections import defaultdict
from pathlib import Path

import shardsim
from silicon.case import Case, transfer

# The cycle of a stream's first event, and the cycles after each read.
_DRAM_COSTS = (360, 124)
_L1_COSTS = {"NCRISC": (442, 143), "BRISC": (263, 153)}
_LEAST_BARRIER, _AFTER_BARRIER, _PROFILER_CYCLES = 79, 94, 20

_COLUMNS, _ROWS = [1, 2, 3, 4, 6, 7, 8, 9], [1, 2, 3, 4, 5, 7, 8, 9, 10, 11]
# Traces give physical coordinates, so any worker may be in use.
_HARDWARE = {
    "extends": "wormhole_n150",
    "dense_cores": {"grid": [8, 10]},
    "floor_plan": {"dense_rows": _ROWS},
}
_CHIP = shardsim.load_hardware(_HARDWARE)
_CHANNELS = {site.ports[0]: channel for channel, site in enumerate(_CHIP.floor_plan.channels)}


def cases(folder: Path) -> list[Case]:
    return [_case(path) for path in sorted(folder.glob("*.json"))]


def _case(path: Path) -> Case:
    events = [event for event in json.loads(path.read_text()) if event.get("proc")]
    streams = defaultdict(list)
    for event in events:
        if "type" in event:
            streams[event["sx"], event["sy"], event["proc"]].append(event)
    reads = [event for event in events if event.get("type") == "READ"]
    from_dram = any((read["dx"], read["dy"]) in _CHANNELS for read in reads)
    scripts = [
        _script(stream, _DRAM_COSTS if from_dram else _L1_COSTS[proc])
        for (_, _, proc), stream in streams.items()
    ]
    times = [event["timestamp"] for event in events if event.get("timestamp")]
    return Case(
        path.stem,
        "traces",
        max(times) - min(times) - _PROFILER_CYCLES if len(set(times)) > 1 else None,
        "wormhole",
        json.dumps(scripts),  # so that identical traces stay together
        transfer(_HARDWARE, scripts),
        _cycles,
        label=path.stem,
    )


def _script(stream: list[dict], costs: tuple[int, int]) -> dict:
    """The rule's gaps contain the chip's own costs of issuing a read and of leaving a barrier."""
    (first, gap), core = costs, _CHIP.dense_cores
    steps: list = [{"delay": first}]
    for event in stream:
        if event["type"] == "READ":
            node = event["dx"], event["dy"]
            # The traces have no addresses, so every read of a channel goes to one open row.
            target = (
                {"channel": _CHANNELS[node], "pattern": "same"}
                if node in _CHANNELS
                else {"cores": _core(*node)}
            )
            issue = core.issue_cycles.dram_read if node in _CHANNELS else core.issue_cycles.l1_read
            steps += [{"read": target | {"bytes": event["num_bytes"]}}, {"delay": gap - issue}]
        elif event["type"] == "READ_BARRIER_START":
            least = _LEAST_BARRIER - core.barrier_cycles
            steps += [{"delay": least}, "barrier", {"delay": _AFTER_BARRIER}]
    if steps[-2:-1] == ["barrier"]:
        steps.pop()
    noc = next((event["noc"] for event in stream if event["type"] == "READ"), "NOC_0")
    return {"cores": _core(stream[0]["sx"], stream[0]["sy"]), "noc": int(noc[-1]), "steps": steps}


def _core(x: int, y: int) -> list[int]:
    return [_COLUMNS.index(x), _ROWS.index(y)]


def _cycles(result: shardsim.Result) -> float:
    return result.cycles - _PROFILER_CYCLES
