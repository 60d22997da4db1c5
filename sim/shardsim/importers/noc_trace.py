"""TT-Metal's NoC trace, as a script for each of a core's processors.

The gaps between a processor's events are its software's time, and are kept. Its waits at barriers
are not: those are what the simulation predicts.
"""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from pydantic import BaseModel, ValidationError

from shardsim.config.errors import InputError
from shardsim.hardware.floorplan import FloorPlan, Node
from shardsim.hardware.loading import load_hardware
from shardsim.importers import ttnn
from shardsim.importers.assembly import Times, tallied
from shardsim.importers.draft import Draft, Entry, Keys, NotModelledError, Selection, Value
from shardsim.results.importing import LEFT_OUT

FORMAT = "NoC trace"

_PROFILER_CYCLES = 20  # that recording the last event adds, as tt-npe reckons it
_FLAG_BYTES = 4
_AS_RECORDED = "its recorded delay"
_BARRIER = re.compile(r"(READ|WRITE)_BARRIER_(START|END)")
_ACCESS = re.compile(r"(READ|WRITE)(_|_INLINE|(_DRAM_SHARDED)?_WITH_\w+)?")


class _Event(BaseModel):
    proc: str
    sx: int
    sy: int
    type: str = ""  # none for the marker of a zone
    timestamp: int | None = None
    src_device_id: int = 0
    dst_device_id: int = -1
    noc: str = "NOC_0"
    num_bytes: int = 0
    dx: int | None = None
    dy: int | None = None
    mcast_start_x: int = -1
    mcast_start_y: int = -1
    mcast_end_x: int = -1
    mcast_end_y: int = -1

    @property
    def is_ethernet(self) -> bool:
        return "ERISC" in self.proc.upper()


def read(text: str, source: str, selection: Selection) -> Draft | None:
    if not re.match(r"\s*\[\s*\{", text) or '"sx"' not in text:
        return None
    events, notes = _events(text, source), list[str]()
    device = ttnn.choose_device({e.src_device_id for e in events}, selection.device, source, notes)
    fates: Times = defaultdict(list)
    events = [event for event in events if event.src_device_id == device]
    for event in (event for event in events if event.type and event.is_ethernet):
        fates[event.type, LEFT_OUT, "no model of Ethernet cores"].append(None)
    events = [event for event in events if not event.is_ethernet]
    preset, floor = _chip(events, selection.hardware, source)
    times = [event.timestamp for event in events if event.timestamp is not None]
    streams = defaultdict(list)
    for event in events:
        streams[event.sx, event.sy, event.proc].append(event)
    writer = _Writer(floor, min(times, default=0), fates)
    scripts = [writer.script(each) for each in streams.values() if any(e.type for e in each)]
    cycles = max(times, default=0) - writer.start - _PROFILER_CYCLES
    measured_ns = round(cycles * 1000 / floor.hardware.clock_mhz, 1) if cycles > 0 else None
    notes.append("A trace has no addresses, so every access to a channel goes to one open row.")
    if not times:
        notes.append("The trace has no timestamps, so no software time lies between its events.")
    if any(len({e.noc for e in each if e.num_bytes}) > 1 for each in streams.values()):
        notes.append("A processor that used both NoCs is simulated on the one that it used first.")
    if kept := sorted({source for source, becomes, _ in fates if becomes == _AS_RECORDED}):
        notes.append(f"These take their recorded time, and move nothing: {', '.join(kept)}.")
    op = {"op": "transfer", "measured_ns": measured_ns, "scripts": scripts}
    entries = [Entry(FORMAT, source, Value("traffic"), op)] if scripts else []
    return Draft(FORMAT, preset, entries, {}, notes, True, tallied(fates))


def _events(text: str, source: str) -> list[_Event]:
    """Those of the profiler's own flushes name no processor, and are left out."""
    try:
        items: list[Any] = json.loads(text)
    except (ValueError, RecursionError) as error:
        place, problem = f"{source}:{getattr(error, 'lineno', 1)}", getattr(error, "msg", error)
        raise InputError(f"not valid JSON: {problem}", "give the whole trace", (), place) from None
    events = []
    for position, item in enumerate(items):
        try:
            if not isinstance(item, dict) or item.get("proc"):
                events.append(_Event.model_validate(item))
        except ValidationError as error:
            first = error.errors()[0]
            fix = "give each event a proc, and whole numbers for sx, sy and its sizes"
            raise InputError(first["msg"], fix, (position, *first["loc"]), source) from None
    return events


def _chip(events: list[_Event], given: str | None, source: str) -> tuple[str, FloorPlan]:
    """Of the presets that have a core at each sender's node, that which knows most targets."""
    names = [given] if given else [presets[-1] for presets in ttnn.PRESETS.values()]
    floors = {name: FloorPlan.of(load_hardware(name)) for name in names}
    senders, targets = {(e.sx, e.sy) for e in events if e.type}, {(e.dx, e.dy) for e in events}
    known = {
        name: len(targets & {*_cores(floor), *(p for s in floor.sites.channels for p in s.ports)})
        for name, floor in floors.items()
        if senders <= _cores(floor).keys()
    }
    if not known:
        stray = min(senders - _cores(floors[names[0]]).keys())
        fix = "give --hw a file whose floor_plan has it" + (", or leave --hw out" if given else "")
        raise InputError(f"{names[0]} has no core at node {list(stray)}", fix, place=source)
    best = max(known, key=known.__getitem__)
    return best, floors[best]


def _cores(floor: FloorPlan) -> dict[Node, list[int]]:
    return {floor.node(core): list(floor.position(core)) for core in floor.dense_cores}


@dataclass
class _Writer:
    floor: FloorPlan
    start: int
    fates: Times

    def __post_init__(self) -> None:
        self._cores = _cores(self.floor)

    def script(self, stream: list[_Event]) -> Keys:
        # After a flush, the profiler repeats a kernel's first marker with its old time.
        events = sorted(stream, key=lambda event: event.timestamp or 0)
        first = next(event for event in events if event.type)
        network = int(next((e for e in events if e.num_bytes), first).noc.endswith("1"))
        events = events[events.index(first) :]
        steps: list[Keys | str] = []
        _delay(steps, (first.timestamp or self.start) - self.start)
        states: dict[str, _Event] = {}
        for event, following in pairwise([*events, events[-1]]):
            gap = (following.timestamp or 0) - (event.timestamp or 0)
            fate = "transfer", ""
            try:
                _delay(steps, gap - self._take(event, gap, network, states, steps))
            except NotModelledError as error:
                fate = LEFT_OUT if event.timestamp is None else _AS_RECORDED, str(error)
                _delay(steps, gap)
            if event.type:
                self.fates[event.type, *fate].append(None if event.timestamp is None else gap)
        return {
            "cores": self._cores[first.sx, first.sy],
            "noc": network,
            "steps": steps or ["barrier"],
        }

    def _take(
        self, event: _Event, gap: int, network: int, states: dict[str, _Event], steps: list[Any]
    ) -> float:
        """Adds an event's step, and returns how much of the gap after it that step stands for."""
        kind, costs = event.type.upper(), self.floor.hardware.dense_cores.issue_cycles
        way = "read" if kind.startswith("READ") else "write"
        if event.dst_device_id not in (-1, event.src_device_id):
            raise NotModelledError("its target is on another chip")
        if kind.endswith("SET_STATE"):
            states[way] = event
        elif barrier := _BARRIER.fullmatch(kind):
            if barrier[2] == "START":
                steps.append("barrier")
                return gap
        elif "MULTICAST" in kind:
            steps.append({"multicast": self._multicast(event)})
            return costs.multicast
        elif _ACCESS.fullmatch(kind) or kind == "SEMAPHORE_INC":
            state = states.get(way, event)
            aimed = state if event.dx is None else event
            target = self._target((aimed.dx, aimed.dy), network)
            size_bytes = event.num_bytes or ("STATE" in kind and state.num_bytes) or _FLAG_BYTES
            steps.append({way: target | {"bytes": size_bytes}})
            cost: float = getattr(costs, f"{'l1' if 'cores' in target else 'dram'}_{way}")
            return cost
        elif kind and not kind.endswith(("SET_TRID", "SEMAPHORE_SET")):
            raise NotModelledError("no model of this event")
        return 0

    def _target(self, node: tuple[int | None, int | None], network: int) -> Keys:
        if node in self._cores:
            return {"cores": self._cores[node]}
        ways = [
            (port != site.default_ports[network], channel, port)
            for channel, site in enumerate(self.floor.sites.channels)
            for port, port_node in enumerate(site.ports)
            if port_node == node
        ]
        if not ways:
            raise NotModelledError("its target is neither a core nor DRAM")
        is_unusual, channel, port = min(ways)
        return {"channel": channel, "port": port if is_unusual else None, "pattern": "same"}

    def _multicast(self, event: _Event) -> Keys:
        left, right = sorted((event.mcast_start_x, event.mcast_end_x))
        top, bottom = sorted((event.mcast_start_y, event.mcast_end_y))
        inside = [
            c for (x, y), c in self._cores.items() if left <= x <= right and top <= y <= bottom
        ]
        if not inside:
            raise NotModelledError("its rectangle holds no core")
        return {
            "cores": [inside[0], inside[-1]],
            "bytes": event.num_bytes or _FLAG_BYTES,
            "loopback": inside == [self._cores[event.sx, event.sy]] or None,
        }


def _delay(steps: list[Any], cycles: float) -> None:
    if round(cycles) > 0:
        earlier = steps.pop()["delay"] if steps and "delay" in steps[-1] else 0
        steps.append({"delay": earlier + round(cycles)})
