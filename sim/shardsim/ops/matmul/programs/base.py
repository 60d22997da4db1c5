"""Defines what every matmul program is given, and what it provides."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

from shardsim.config.model import Settings
from shardsim.config.numbers import Count
from shardsim.hardware.floorplan import FloorPlan
from shardsim.ops.context import TILES, Check, Memories, Need
from shardsim.ops.functions import Activation
from shardsim.ops.matmul.numerics import Numerics
from shardsim.ops.matmul.plan import MatmulPlan
from shardsim.ops.matmul.problem import Problem
from shardsim.ops.plan import OUTPUT, Arrangements
from shardsim.tensors.layout import Layout
from shardsim.tensors.memory import Memory


class CommonKeys(Settings):
    """Holds the keys that every program has. Like each program's own, they have TT-NN's names."""

    in0_block_w: Count | None = None
    per_core_m: Count | None = None
    per_core_n: Count | None = None
    fused_activation: Activation | None = None


Keys = TypeVar("Keys", bound=CommonKeys)
# A variant is a program's keys for `tune` to try, and the sharding of lhs in L1 that suits them.
Variant = tuple[dict[str, Any], dict[str, Any]]


@dataclass(frozen=True)
class MatmulRequest:
    """Describes the matmul that a program is asked to run."""

    floor: FloorPlan
    whole: Problem
    numerics: Numerics
    memory: Memory  # the op's own key
    in_place: bool

    @cached_property
    def problem(self) -> Problem:
        """Returns one chip's share of the problem."""
        return self.whole.per_chip(self.floor.hardware.chips)

    def requested_output(self, memories: Memories) -> Memory:
        """Returns what was said of the output's memory, which is init's if the op is in place."""
        if self.in_place:
            return memories.requested("init").model_copy(update={"pages": "tiles"})
        return self.memory

    def result_needs(
        self, memory: Memory, check: Check | None = None
    ) -> Generator[Need, Layout, None]:
        """Yields the needs of the output and of any init."""
        if self.in_place:
            yield Need("init", memory, check)
            return
        yield Need(OUTPUT, memory, check)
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
        """Yields the need of each tensor, and returns its keys with all that `lower` relies on."""

    @abstractmethod
    def lower(self, tensors: Arrangements, l1_room_bytes: int) -> MatmulPlan: ...

    @classmethod
    @abstractmethod
    def variants(cls, request: MatmulRequest) -> Iterator[Variant]:
        """Yields the settings that are worth tuning over, apart from the K step."""
