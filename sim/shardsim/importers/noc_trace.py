"""Imports TT-Metal's NoC trace, as a script for each of a core's processors.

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

_PROFILER_CYCLES = 20  # recording the last event adds these, as tt-npe reckons it
_FLAG_BYTES = 4
_AS_RECORDED = "its recorded delay"
_BARRIER = re.compile(r"(READ|WRITE)_BARRIER_(START|END)")
_ACCESS = re.compile(r"(READ|WRITE)(_|_INLINE|(_DRAM_SHARDED)?_WITH_\w+)?")


class _Event(BaseModel):
    proc: str
    sx: int
    sy: int
    type: str = ""  # empty for the marker of a zone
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
    """Returns the draft of a NoC trace, or None if the text is not one."""
    if not re.match(r"\s*\[\s*\{", text) or '"sx"' not in text:
        return None
    events = _events(text, source)
    notes: list[str] = []
    devices = {event.src_device_id for event in events}
    device = ttnn.choose_device(devices, selection.device, source, notes)
    fates: Times = defaultdict(list)
    events = [event for event in events if event.src_device_id == device]
    for event in events:
        if event.type and event.is_ethernet:
            fates[event.type, LEFT_OUT, "no model of Ethernet cores"].append(None)
    events = [event for event in events if not event.is_ethernet]
    preset, floor = _chip(events, selection.hardware, source)
    times = [event.timestamp for event in events if event.timestamp is not None]
    streams = defaultdict(list)
    for event in events:
        streams[event.sx, event.sy, event.proc].append(event)
    writer = _Writer(floor, min(times, default=0), fates)
    scripts = [
        writer.script(stream) for stream in streams.values() if any(event.type for event in stream)
    ]
    cycles = max(times, default=0) - writer.start - _PROFILER_CYCLES
    measured_ns = round(cycles * 1000 / floor.hardware.clock_mhz, 1) if cycles > 0 else None
    notes.append("A trace has no addresses, so every access to a channel goes to one open row.")
    if not times:
        notes.append("The trace has no timestamps, so no software time lies between its events.")
    nocs_used = ({event.noc for event in stream if event.num_bytes} for stream in streams.values())
    if any(len(nocs) > 1 for nocs in nocs_used):
        notes.append("A processor that used both NoCs is simulated on the one that it used first.")
    if kept := sorted({kind for kind, becomes, _ in fates if becomes == _AS_RECORDED}):
        notes.append(f"These take their recorded time, and move nothing: {', '.join(kept)}.")
    op = {"op": "transfer", "measured_ns": measured_ns, "scripts": scripts}
    entries = [Entry(FORMAT, source, Value("traffic"), op)] if scripts else []
    return Draft(FORMAT, preset, entries, notes=notes, resident_inputs=True, tallies=tallied(fates))


def _events(text: str, source: str) -> list[_Event]:
    """Returns the trace's events, without the profiler's own flushes, which name no processor."""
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
    """Returns the name and floor plan of the chip that fits the trace best.

    The candidates are `given`, or else the presets. The chip must have a core at each sender's
    node, and of those that do, the one with a core or DRAM port at the most targets wins.
    """
    names = [given] if given else [presets[-1] for presets in ttnn.PRESETS.values()]
    floors = {name: FloorPlan.of(load_hardware(name)) for name in names}
    senders = {(event.sx, event.sy) for event in events if event.type}
    targets = {(event.dx, event.dy) for event in events}
    known = {
        name: len(targets & {*_cores(floor), *_dram_ports(floor)})
        for name, floor in floors.items()
        if senders <= _cores(floor).keys()
    }
    if not known:
        stray = min(senders - _cores(floors[names[0]]).keys())
        fix = "give --hw a file whose floor_plan has it"
        if given:
            fix += ", or leave --hw out"
        raise InputError(f"{names[0]} has no core at node {list(stray)}", fix, place=source)
    best = max(known, key=known.__getitem__)
    return best, floors[best]


def _cores(floor: FloorPlan) -> dict[Node, list[int]]:
    """Returns each dense core's position in the grid of cores, by its node on the NoC."""
    return {floor.node(core): list(floor.position(core)) for core in floor.dense_cores}


def _dram_ports(floor: FloorPlan) -> list[Node]:
    return [port for channel in floor.sites.channels for port in channel.ports]


@dataclass
class _Writer:
    """Turns events into scripts, and records in `fates` what becomes of each event."""

    floor: FloorPlan
    start: int  # the trace's first timestamp
    fates: Times

    def __post_init__(self) -> None:
        self._cores = _cores(self.floor)

    def script(self, stream: list[_Event]) -> Keys:
        """Returns the script that replays one processor's events."""
        # After a flush, the profiler repeats a kernel's first marker with its old time.
        events = sorted(stream, key=lambda event: event.timestamp or 0)
        first = next(event for event in events if event.type)
        first_transfer = next((event for event in events if event.num_bytes), first)
        network = 1 if first_transfer.noc.endswith("1") else 0
        events = events[events.index(first) :]
        steps: list[Keys | str] = []
        _delay(steps, (first.timestamp or self.start) - self.start)
        states: dict[str, _Event] = {}
        for event, following in pairwise([*events, events[-1]]):
            gap = (following.timestamp or 0) - (event.timestamp or 0)
            fate = "transfer", ""
            try:
                modelled_cycles = self._take(event, gap, network, states, steps)
                _delay(steps, gap - modelled_cycles)
            except NotModelledError as error:
                becomes = LEFT_OUT if event.timestamp is None else _AS_RECORDED
                fate = becomes, str(error)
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
        """Adds an event's step, and returns how much of the gap after it that step stands for.

        `states` holds the latest SET_STATE event for reads and for writes, from which later events
        may take their target and size.
        """
        kind, costs = event.type.upper(), self.floor.hardware.dense_cores.issue_cycles
        direction = "read" if kind.startswith("READ") else "write"
        if event.dst_device_id not in (-1, event.src_device_id):
            raise NotModelledError("its target is on another chip")
        if kind.endswith("SET_STATE"):
            states[direction] = event
        elif barrier := _BARRIER.fullmatch(kind):
            if barrier[2] == "START":
                steps.append("barrier")
                return gap
        elif "MULTICAST" in kind:
            steps.append({"multicast": self._multicast(event)})
            return costs.multicast
        elif _ACCESS.fullmatch(kind) or kind == "SEMAPHORE_INC":
            state = states.get(direction, event)
            aimed = state if event.dx is None else event
            target = self._target((aimed.dx, aimed.dy), network)
            state_bytes = state.num_bytes if "STATE" in kind else 0
            size_bytes = event.num_bytes or state_bytes or _FLAG_BYTES
            steps.append({direction: target | {"bytes": size_bytes}})
            cost: float = getattr(costs, f"{'l1' if 'cores' in target else 'dram'}_{direction}")
            return cost
        elif kind and not kind.endswith(("SET_TRID", "SEMAPHORE_SET")):
            raise NotModelledError("no model of this event")
        return 0

    def _target(self, node: tuple[int | None, int | None], network: int) -> Keys:
        """Returns the keys that aim a step at the core or the DRAM port at `node`."""
        if node in self._cores:
            return {"cores": self._cores[node]}
        ports = [
            (port != position.default_ports[network], channel, port)
            for channel, position in enumerate(self.floor.sites.channels)
            for port, port_node in enumerate(position.ports)
            if port_node == node
        ]
        if not ports:
            raise NotModelledError("its target is neither a core nor DRAM")
        is_unusual, channel, port = min(ports)
        return {"channel": channel, "port": port if is_unusual else None, "pattern": "same"}

    def _multicast(self, event: _Event) -> Keys:
        left, right = sorted((event.mcast_start_x, event.mcast_end_x))
        top, bottom = sorted((event.mcast_start_y, event.mcast_end_y))
        inside = [
            core
            for (x, y), core in self._cores.items()
            if left <= x <= right and top <= y <= bottom
        ]
        if not inside:
            raise NotModelledError("its rectangle holds no core")
        return {
            "cores": [inside[0], inside[-1]],
            "bytes": event.num_bytes or _FLAG_BYTES,
            "loopback": True if inside == [self._cores[event.sx, event.sy]] else None,
        }


def _delay(steps: list[Any], cycles: float) -> None:
    """Adds a delay to `steps`, merged with any delay that they end with."""
    if round(cycles) > 0:
        earlier = steps.pop()["delay"] if steps and "delay" in steps[-1] else 0
        steps.append({"delay": earlier + round(cycles)})
