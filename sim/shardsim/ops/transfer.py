"""`transfer`: raw reads, writes and multicasts, scripted core by core."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, ValidationInfo, model_validator

from shardsim.config.errors import CapacityError, InputError, under
from shardsim.config.model import Settings, one_of
from shardsim.config.numbers import (
    Bytes,
    BytesOrZero,
    Count,
    Cycles,
    Index,
    Point,
    ceil_div,
    evaluate,
    round_up,
)
from shardsim.hardware.floorplan import FloorPlan
from shardsim.ops.base import Expected, Facts, Op, Plan, Site, Tensors
from shardsim.tensors.tensor import MEMORY, Requests, requests
from shardsim.tensors.values import Values

if TYPE_CHECKING:
    from shardsim.hardware.kernel import Kernel, Steps
    from shardsim.hardware.launch import Launch

Pattern = Literal["sequential", "same", "random"]

MAX_REQUESTS = 20_000_000


def _corners(value: object) -> object:
    if str(value).lower() == "all":
        return ()
    if not isinstance(value, list | tuple) or len(value) not in (0, 2):
        raise InputError(f"{value!r} names no cores", "use all, [x, y] or [[x0, y0], [x1, y1]]")
    return [value, value] if value and not isinstance(value[0], list | tuple) else value


def _channel(value: object, info: ValidationInfo) -> object:
    if (word := str(value).lower()) in ("own", "all"):
        return word
    with suppress(InputError):
        if isinstance(number := evaluate(value, info.context or {}), int) and number >= 0:
            return number
    raise InputError(f"{value!r} names no channel", "use a channel's number, own or all")


# Two opposite corners of a rectangle, or none for the whole grid.
Cores = Annotated[
    tuple[Point, ...],
    BeforeValidator(_corners, json_schema_input_type=Literal["all"] | Point | list[Point]),
]


class Access(Settings):
    bytes: Annotated[Bytes, Field(description="the size of each request")]
    count: Count = 1
    channel: (
        Annotated[
            int | Literal["own", "all"], BeforeValidator(_channel, json_schema_input_type=int | str)
        ]
        | None
    ) = None
    port: Index | None = None
    cores: Cores | None = None
    loopback: bool = True
    pattern: Annotated[Pattern, one_of(Pattern)] = "sequential"
    address: BytesOrZero | None = None
    stride: Bytes | None = None
    span: Bytes | None = None
    in_flight: Count | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.channel is None) == (self.cores is None):
            raise InputError("give one of channel and cores", "add channel: 0, or cores: [1, 1]")
        dram_keys = ("port", "pattern", "address", "stride", "span")
        for key in dram_keys if self.channel is None else ("loopback",):
            if key in self.model_fields_set:
                target = "cores" if self.channel is None else "a channel"
                raise InputError(f"{key} has no effect with {target}", "remove it", key)
        if self.span is not None and self.span < self.bytes:
            raise InputError("a request is larger than this", f"use {self.bytes} or more", "span")
        return self


class Multicast(Settings):
    bytes: Annotated[Bytes, Field(description="the size of each multicast")]
    cores: Annotated[Cores, Field(description="all, or [[x0, y0], [x1, y1]]")]
    count: Count = 1
    linked: bool = False
    loopback: bool = False


class Step(Settings):
    read: Access | None = None
    write: Access | None = None
    multicast: Multicast | None = None
    delay: Cycles | None = None
    barrier: bool = False

    @property
    def traffic(self) -> Access | Multicast | None:
        return self.read or self.write or self.multicast

    @model_validator(mode="before")
    @classmethod
    def _bare_barrier(cls, data: Any) -> Any:
        return (
            {"barrier": True}
            if str(data).lower() == "barrier" or data == {"barrier": None}
            else data
        )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.model_fields_set) != 1:
            fix = "give each of read, write, multicast, delay or barrier its own `-` line"
            raise InputError("a step does one thing", fix)
        return self


class Script(Settings):
    cores: Annotated[Cores, Field(description="all, [x, y] or [[x0, y0], [x1, y1]]")]
    steps: Annotated[tuple[Step, ...], Field(min_length=1, description="a list of steps")]
    noc: Index = 0
    issue_cycles: Cycles | None = None


class Transfer(Op):
    scripts: Annotated[tuple[Script, ...], Field(min_length=1, description="a list of scripts")]

    def plan(self, site: Site) -> Plan:
        issuers = []
        budget = MAX_REQUESTS
        for number, script in enumerate(self.scripts):
            with under("scripts", number):
                if script.noc >= site.hardware.noc.networks:
                    raise InputError("the chip has no such NoC", "use noc: 0", "noc")
                cores = _rectangle(site.floor, script.cores)
                budget -= len(cores) * sum(_request_count(site.floor, s) for s in script.steps)
                if budget < 0:
                    problem = f"the op makes over {MAX_REQUESTS:,} requests"
                    raise CapacityError(problem, "lower count; rates settle much sooner", "steps")
                for rank, core in enumerate(cores):
                    seed = np.random.SeedSequence([site.seed, number, rank])
                    writer = _ScriptWriter(site.floor, script, core, rank, seed)
                    issuers.append(Issuer(core, number, script.noc, writer.actions()))
        return TransferPlan(tuple(issuers), (MAX_REQUESTS - budget) * site.hardware.chips)


@dataclass(frozen=True)
class Action:
    step: Step
    issue_cycles: float = 0
    pages: Requests | None = None
    receivers: tuple[int, ...] = ()


@dataclass(frozen=True)
class Issuer:
    core: int
    script: int
    network: int
    actions: list[Action]


@dataclass(frozen=True)
class TransferPlan(Plan):
    issuers: tuple[Issuer, ...]
    requests: int

    @property
    def facts(self) -> Facts:
        return Facts(
            tuple(sorted({issuer.core for issuer in self.issuers})), requests=self.requests
        )

    def kernels(self, launch: "Launch") -> None:
        cores = [issuer.core for issuer in self.issuers]
        for chip in launch.chips:
            for issuer in self.issuers:
                launch.work_planned += len(issuer.actions)
                launch.start(
                    chip,
                    issuer.core,
                    f"script[{issuer.script}]",
                    partial(_follow, issuer.actions, launch),
                    share=1 / cores.count(issuer.core),
                    network=issuer.network,
                    starts_up=False,
                )

    def compute(self, tensors: Tensors) -> dict[str, Values]:
        return {}

    def reference(self, tensors: Tensors) -> Iterator[Expected]:
        return iter(())


def _follow(actions: list[Action], launch: "Launch", kernel: "Kernel") -> "Steps":
    """Returns once every step is taken and every transfer has finished."""
    unfinished = False
    for action in actions:
        step, kernel.issue_cycles = action.step, action.issue_cycles
        if access := step.read or step.write:
            assert action.pages is not None
            yield kernel.issue(action.pages, write=bool(step.write), in_flight=access.in_flight)
        elif cast := step.multicast:
            issued = kernel.multicast(
                [cast.bytes] * cast.count, action.receivers, linked=cast.linked
            )
            yield kernel.wait(issued, "multicast")
        elif step.barrier:
            yield from kernel.barrier()
        else:
            yield kernel.work(step.delay or 0, "overhead")
        if step.delay is None:
            unfinished = not step.barrier
        launch.work_done += 1
    if unfinished:
        yield from kernel.barrier()


@dataclass(frozen=True)
class _ScriptWriter:
    """Spells a script out for the one at `rank` among the cores that run it."""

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
            turn = 0 * turn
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
