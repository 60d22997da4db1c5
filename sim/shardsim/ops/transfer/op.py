"""Defines the `transfer` op, which spells each script out as the requests of each core."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from shardsim.config.errors import CapacityError, InputError, under
from shardsim.config.integers import ceil_div, round_up
from shardsim.hardware.floorplan import FloorPlan
from shardsim.ops.base import Op, Types
from shardsim.ops.context import Context
from shardsim.ops.plan import Arrangements, Plan
from shardsim.ops.transfer.plan import Action, CoreScript, TransferPlan
from shardsim.ops.transfer.scripts import Access, Multicast, Script, Step
from shardsim.tensors.tensor import MEMORY, Requests, requests

MAX_REQUESTS = 20_000_000


class Transfer(Op):
    scripts: Annotated[tuple[Script, ...], Field(min_length=1, description="a list of scripts")]

    def infer(self, context: Context) -> Types:
        return {}

    def lower(self, context: Context, tensors: Arrangements, l1_room_bytes: int) -> Plan:
        floor, core_scripts = context.floor, []
        budget = MAX_REQUESTS
        for number, script in enumerate(self.scripts):
            with under("scripts", number):
                if script.noc >= context.hardware.noc.networks:
                    raise InputError("the chip has no such NoC", "use noc: 0", "noc")
                cores = _rectangle(floor, script.cores)
                budget -= len(cores) * sum(_request_count(floor, s) for s in script.steps)
                if budget < 0:
                    problem = f"the op makes over {MAX_REQUESTS:,} requests"
                    raise CapacityError(problem, "lower count; rates settle much sooner", "steps")
                for rank, core in enumerate(cores):
                    seed = np.random.SeedSequence([context.seed, number, rank])
                    writer = _ScriptWriter(floor, script, core, rank, seed)
                    core_scripts.append(CoreScript(core, number, script.noc, writer.actions()))
        count = (MAX_REQUESTS - budget) * context.hardware.chips
        return TransferPlan(floor, tensors, tuple(core_scripts), count)


@dataclass(frozen=True)
class _ScriptWriter:
    """Spells a script out for one core, which is at `rank` among the cores that run it."""

    floor: FloorPlan
    script: Script
    core: int
    rank: int
    seed: np.random.SeedSequence

    def actions(self) -> list[Action]:
        random = np.random.default_rng(self.seed)
        actions = []
        for number, step in enumerate(self.script.steps):
            with under("steps", number, *step.model_fields_set):
                actions.append(self._action(step, random))
        return actions

    def _action(self, step: Step, random: np.random.Generator) -> Action:
        costs = self.floor.hardware.dense_cores.issue_cycles
        given = self.script.issue_cycles
        l1_bytes, traffic = self.floor.hardware.dense_cores.l1_bytes, step.traffic
        if traffic and traffic.bytes > l1_bytes:
            problem = f"{traffic.bytes:,} B does not fit a core's {l1_bytes:,} B of L1"
            raise CapacityError(problem, f"use at most {l1_bytes}, and a larger count", "bytes")
        if step.multicast:
            receivers = self._targets(step.multicast)
            return Action(step, costs.multicast if given is None else given, receivers=receivers)
        access = step.read or step.write
        if access is None:
            return Action(step)
        if access.channel is None:
            pages = requests(np.repeat(self._targets(access), access.count), 0, access.bytes)
            cycles = costs.l1_read if step.read else costs.l1_write
        else:
            pages = self._dram_pages(access, random)
            cycles = costs.dram_read if step.read else costs.dram_write
        cycles += costs.retarget * np.count_nonzero(np.diff(pages[:, MEMORY])) / len(pages)
        return Action(step, cycles if given is None else given, pages)

    def _targets(self, step: Access | Multicast) -> tuple[int, ...]:
        cores = _rectangle(self.floor, step.cores or ())
        targets = tuple(core for core in cores if step.loopback or core != self.core)
        if not targets:
            raise InputError("the sender is the only target", "add loopback: true", "cores")
        return targets

    def _dram_pages(self, access: Access, random: np.random.Generator) -> Requests:
        dram = self.floor.hardware.dram
        turn = np.arange(access.count)
        if access.channel == "all":
            channel, turn = (self.rank + turn) % dram.channels, turn // dram.channels
        else:
            own = self.rank % dram.channels if access.channel == "own" else access.channel
            channel = np.full(access.count, own)
        if channel.max() >= dram.channels:
            problem = f"the chip has {dram.channels} channels"
            raise InputError(problem, f"use 0 to {dram.channels - 1}", "channel")
        if access.port is not None:
            if access.port >= dram.ports:
                raise InputError("no such port", f"use 0 to {dram.ports - 1}", "port")
            channel = self.floor.port_memory(0, access.port) + channel * dram.ports

        stride = access.stride or round_up(access.bytes, dram.alignment_bytes)
        start = access.address or 0
        places = max((access.span or dram.channel_bytes - start) // stride, 1)
        if access.pattern == "random":
            turn = random.integers(places, size=access.count)
        elif access.pattern == "same":
            turn = np.zeros_like(turn)
        elif access.address is None:  # each core streams through a region of its own
            turn = turn + self.rank * (turn[-1] + 1)
        address = start + (turn % places if access.span else turn) * stride
        if (end := int(address.max()) + access.bytes) > dram.channel_bytes:
            problem = f"it reaches byte {end:,} of a channel that has {dram.channel_bytes:,}"
            raise CapacityError(problem, "lower address or count, or set span to wrap round")
        return requests(channel, address, access.bytes)


def _request_count(floor: FloorPlan, step: Step) -> int:
    traffic = step.traffic
    if traffic is None:
        return 0
    targets = 1 if traffic.cores is None else len(_rectangle(floor, traffic.cores))
    return traffic.count * targets * ceil_div(traffic.bytes, floor.hardware.noc.packet_bytes)


def _rectangle(floor: FloorPlan, corners: tuple[tuple[int, int], ...]) -> tuple[int, ...]:
    columns, rows = floor.hardware.dense_cores.grid
    for x, y in corners:
        if x >= columns or y >= rows:
            problem = f"core [{x}, {y}] is outside the {columns}x{rows} grid"
            raise InputError(problem, f"stay within [{columns - 1}, {rows - 1}]", "cores")
    if not corners:
        return tuple(floor.dense_cores)
    return floor.rectangle([floor.core_at(*corner) for corner in corners])
