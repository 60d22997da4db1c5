"""Defines what every matmul program is given, and what it provides."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

from shardsim.config.errors import CapacityError
from shardsim.hardware.floorplan import FloorPlan
from shardsim.ops.context import TILES, Check, Memories, Need
from shardsim.ops.matmul.numerics import Numerics
from shardsim.ops.matmul.plan import MatmulPlan
from shardsim.ops.matmul.problem import Problem
from shardsim.ops.matmul.programs.keys import CommonKeys
from shardsim.ops.plan import OUTPUT, Arrangements
from shardsim.tensors.layout import Layout
from shardsim.tensors.memory import Memory

Keys = TypeVar("Keys", bound=CommonKeys)
Settings = dict[str, Any]  # of a program or a memory, as they would be written


@dataclass(frozen=True)
class MatmulRequest:
    """Describes the matmul that a program is asked to run."""

    floor: FloorPlan
    whole: Problem
    numerics: Numerics
    memory: Memory  # in which the kernels are to write
    memory_key: str  # of the op, which says so
    lhs_memory: Memory | None  # to which lhs is moved first
    in_place: bool

    @cached_property
    def problem(self) -> Problem:
        """Returns one chip's share of the problem."""
        return self.whole.per_chip(self.floor.hardware.chips)

    def grid(self, given: tuple[int, int] | None) -> tuple[int, int]:
        """Returns the columns and rows of cores that a program may use."""
        chip = self.floor.hardware.dense_cores.grid
        if given and (given[0] > chip[0] or given[1] > chip[1]):
            problem = "{}x{} is outside the chip's {}x{} cores".format(*given, *chip)
            raise CapacityError(problem, f"use at most {list(chip)}", "program.grid")
        return given or chip

    def requested_lhs(self, memories: Memories) -> Memory:
        return self.lhs_memory or memories.requested("lhs")

    def fixed_lhs(self, memories: Memories) -> Layout | None:
        """Returns the layout in which the kernels will find lhs, if no program can change that."""
        if self.lhs_memory is None:
            return memories.fixed("lhs")
        if not self.lhs_memory.sizes_shards:
            return None

        def needs() -> Generator[Need, Layout, Layout]:
            return (yield self.lhs_need(TILES))

        return memories.rehearse(needs()).result

    def requested_output(self, memories: Memories) -> Memory:
        """Returns what was said of the output's memory, which is init's if the op is in place."""
        if self.in_place:
            return memories.requested("init").model_copy(update={"pages": "tiles"})
        return self.memory

    def lhs_need(self, memory: Memory, check: Check | None = None) -> Need:
        """Returns the need for lhs of a program that prefers `memory`."""
        if self.lhs_memory is None:
            return Need("lhs", memory, check)
        moved = self.lhs_memory.filled_from(memory)
        return Need("lhs", moved, check, is_moved=True, key="lhs_memory")

    def weight_needs(self) -> Generator[Need, Layout, None]:
        """Yields the needs of a program that takes rhs and any bias wherever they lie."""
        yield Need("rhs", TILES)
        if self.numerics.bias:
            yield Need("bias", TILES)

    def result_needs(
        self, memory: Memory, check: Check | None = None
    ) -> Generator[Need, Layout, None]:
        """Yields the needs of the output and of any init."""
        if self.in_place:
            yield Need("init", memory, check)
            return
        yield Need(OUTPUT, memory, check, key=self.memory_key)
        if self.numerics.has_init:
            yield Need("init", TILES)


@dataclass(frozen=True)
class Program(ABC, Generic[Keys]):
    kind: ClassVar[str]
    key_class: ClassVar[type[CommonKeys]]

    request: MatmulRequest
    keys: Keys

    @abstractmethod
    def layouts(self, memories: Memories) -> Generator[Need, Layout, Keys]:
        """Yields the need of each tensor, and returns its keys, settled but for the blocking."""

    @abstractmethod
    def plans(self, tensors: Arrangements, l1_room_bytes: int) -> Iterator[MatmulPlan]:
        """Yields a plan for each blocking that is worth a thought, starting with TT-NN's own.

        It keeps to the keys that are given, and raises an error if nothing fits.
        """

    @classmethod
    @abstractmethod
    def variants(cls, request: MatmulRequest) -> Iterator[Settings]:
        """Yields the keys of each way to share out the work that is worth a thought."""

    def shardings(self) -> Iterator[Settings]:
        """Yields each way to shard lhs in L1 that suits these keys. The output's is alike."""
        return iter(())


def shards_l1(memory: Memory) -> bool:
    return memory.layout not in (None, "interleaved") and memory.buffer != "dram"


def l1_shards(request: MatmulRequest, memories: Memories) -> list[Memory]:
    """Returns the memories, out of lhs's and the output's, that ask for shards in L1."""
    requested = request.requested_lhs(memories), request.requested_output(memories)
    return [memory for memory in requested if shards_l1(memory)]


def l1_sharding(request: MatmulRequest, memories: Memories) -> str | None:
    """Returns how lhs, or else the output, is sharded in L1."""
    return next((memory.layout for memory in l1_shards(request, memories)), None)
