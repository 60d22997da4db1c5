"""What lowering makes of an op: frozen data that gives both its time and its values."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import cache, cached_property
from types import FunctionType
from typing import Any

import numpy as np
from pydantic import BaseModel

from shardsim.hardware.floorplan import FloorPlan
from shardsim.hardware.spec import Hardware
from shardsim.runtime.launch import Launch
from shardsim.tensors.tensor import Arrangement, Tensor
from shardsim.tensors.values import Values

# A port is an op's own name for one of its tensors, such as `lhs`, `inputs.1` or `output`.
Port = str
Arrangements = Mapping[Port, Arrangement]
Tensors = Mapping[Port, Tensor]
PortValues = Mapping[Port, Values]

OUTPUT: Port = "output"
HOST_BYTES_PER_VALUE = 12  # as stored, and in float64

_SCALARS = frozenset([type(None), bool, int, float, str, range])


@dataclass(frozen=True)
class Summary:
    """What scheduling and reports need to know of a plan."""

    cores: tuple[int, ...]  # on each chip, and held for the whole op
    flops: int = 0
    l1_buffer_bytes: int = 0
    buffer_cores: tuple[int, ...] = ()  # that hold those buffers, if not all of `cores`
    passes: float = 1  # of the matrix unit over each multiply-add
    imbalance: float = 1  # the busiest core's work over the mean
    is_given: bool = False  # whether its time is given, rather than simulated
    # These are estimates, by which a run that is too large for the host is refused at once.
    requests: int = 0  # on all chips, if far more than two for each page of the output
    host_bytes: int = 0  # to compute and check the values


@dataclass(frozen=True, eq=False)
class Plan(ABC):
    """Says which core does what. It knows tensors only by port, with no names or addresses."""

    floor: FloorPlan
    tensors: Arrangements

    @property
    def hardware(self) -> Hardware:
        return self.floor.hardware

    @cached_property
    def key(self) -> str:
        """Returns a digest of the plan. On one kind of chip, equal keys mean equal work."""
        own = [getattr(self, name) for name in _field_names(type(self)) if name != "floor"]
        return digest([type(self).__name__, *own])

    @property
    def work_key(self) -> str:
        """Returns a digest like `key`, without any settings that the plan keeps only to report."""
        return self.key

    @property
    def has_equal_chips(self) -> bool:
        """Tells whether every chip makes the same requests, and none of them leaves its chip."""
        return False

    @property
    def least_cycles(self) -> float:
        """Returns a duration that no simulation of this plan can beat."""
        return 0

    @property
    def estimated_cycles(self) -> float:
        """Returns a quick guess at the duration, by which plans are ranked and never reported."""
        hardware, dram = self.hardware, self.hardware.dram
        layouts = (each.layout for each in self.tensors.values() if each.layout.buffer == "dram")
        channel_bytes = sum(layout.bytes_per_holder for layout in layouts)
        time_ns = (
            channel_bytes / dram.channel_gb_per_s + dram.read_latency_ns + dram.write_latency_ns
        )
        moving_cycles = hardware.dense_cores.start_cycles + time_ns * hardware.clock_mhz / 1000
        return max(moving_cycles, self.least_cycles)

    @property
    def rounding(self) -> str | None:
        """Returns all that rounding depends on, where tuning could change that."""
        return None

    @abstractmethod
    def summarize(self) -> Summary: ...

    @abstractmethod
    def kernels(self, launch: Launch, tensors: Tensors) -> None:
        """Starts the op's kernels on each of the launch's chips."""

    @abstractmethod
    def compute(self, values: PortValues) -> dict[Port, Values]:
        """Returns the values of each tensor that the op writes, split and rounded as planned."""


def digest(parts: list[Any]) -> str:
    return hashlib.sha256(repr(_plain(parts)).encode()).hexdigest()


def _plain(value: Any) -> object:
    """Returns a value's content as lists of scalars, whose text no other value shares."""
    kind: Any = type(value)
    if kind in _SCALARS:
        return value
    if isinstance(value, tuple | list):
        return value if _SCALARS.issuperset(map(type, value)) else list(map(_plain, value))
    if names := _field_names(kind):
        return kind.__name__, _plain([getattr(value, name) for name in names])
    if isinstance(value, dict):
        return _plain(list(value)), _plain(list(value.values()))
    if isinstance(value, np.ndarray | np.generic):
        content = np.ascontiguousarray(value).ravel().view(np.uint8)
        return value.dtype.name, value.shape, hashlib.sha256(content.data).digest()
    if isinstance(value, BaseModel):
        return kind.__name__, value.model_dump_json(warnings=False)
    if isinstance(value, FunctionType):
        return value.__module__, value.__qualname__
    raise TypeError(f"a plan holds only plain data, and {kind} is not")


@cache
def _field_names(kind: Any) -> list[str]:
    return [field.name for field in fields(kind)] if is_dataclass(kind) else []
